#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/backups.h"
#include "broker/control/fork_session.h"
#include "broker/control/snapshot_commands.h"
#include "broker/sessions/snapshots/backup.h"
#include "topologies/relations.h"

namespace bulkhead::control {
namespace {

// Gives a warning if the home has a token of its own, which stays.
Result<std::optional<std::string>> RestoreWebToken(const std::string& token,
                                                   const std::filesystem::path& file) {
  const Result<std::string> present = ReadFile(file, kKiB);
  if (present && *present == token) return std::nullopt;
  const bool is_taken = access(file.c_str(), F_OK) == 0;
  const std::filesystem::path to =
      is_taken ? Format("{}.{}", file.native(), RandomHex(4)) : file.native();
  BH_TRY(ReplaceFile(to, token, /*sync=*/true));
  if (!is_taken) return std::nullopt;
  return Format(
      "this home keeps its own web token; the backup's, which its tokens and links need, is for "
      "`bulkhead web --token-file {}`",
      to.native());
}

// One `restore`. Its members are its steps, in order. No session appears until all are written.
class BackupRestorer : public std::enable_shared_from_this<BackupRestorer> {
 public:
  struct Wanted {
    std::string name;  // In the backup.
    std::shared_ptr<SessionFork> founding;
  };

  BackupRestorer(BackgroundTask::Ref chore, std::filesystem::path path, Fd file,
                 std::vector<Wanted> wanted, std::optional<wire::Bytes> web_token)
      : chore_(std::move(chore)),
        path_(std::move(path)),
        file_(std::move(file)),
        wanted_(std::move(wanted)),
        web_token_(std::move(web_token)) {}

  void Unpack() {
    if (wanted_.empty()) return Tidy();
    // In a session's folder, so that the next broker removes what a crash leaves.
    unpacked_ = wanted_.front().founding->folder().root / "unpacked";
    std::vector<std::string> names;
    names.reserve(wanted_.size());
    for (const Wanted& each : wanted_) names.push_back(each.name);
    imports::ImportJob job = UnpackingJob(*chore_, unpacked_);
    job.max_size = UINT64_MAX / 2;  // Holes count too, and only the disk bounds what was backed up.
    Aside(
        chore_->broker.loop(),
        [this, names, job, stores = StoresOf(chore_->broker)] {
          return snapshots::UnpackBackup(file_, names, stores, job);
        },
        [this, self = shared_from_this()](Result<snapshots::SnapshotNeeds> needs) {
          auto hold = needs ? chore_->broker.templates().Adopt(needs->layers) : needs.error();
          if (!hold) return Refuse(hold.error());
          hold_ = std::move(*hold);
          pins_ = std::move(needs->pins);
          Fill(0);
        });
  }

 private:
  void Fill(size_t next) {
    if (next == wanted_.size()) return Tidy();
    const auto source = snapshots::BackedUpSession::In(unpacked_, wanted_[next].name);
    SessionFork& founding = *wanted_[next].founding;
    const auto write_files = [source, &founding, stop = chore_->stop.get_token()](
                                 const snapshots::Info& info,
                                 const topologies::Topology& /*topology*/) {
      // A token of the web's names its session's time of creation.
      if (founding.record().name == info.record.name) {
        founding.record().created_at = info.record.created_at;
      }
      if (std::ranges::count(source.folder.SnapshotNames(), info.record.origin) > 0) {
        founding.record().origin = info.record.origin;
      }
      return snapshots::MoveIntoPlace(source, founding.folder(), stop);
    };
    founding.Fill(std::make_shared<const snapshots::Snapshot>(source.cut()), write_files,
                  [this, self = shared_from_this(), next](const Result<void>& filled) {
                    filled ? Fill(next + 1) : Refuse(filled.error());
                  });
  }

  void Tidy() {
    Aside(
        chore_->broker.loop(),
        [this, token = chore_->broker.home().web_token()]() -> Result<void> {
          if (!unpacked_.empty()) BH_TRY(sandbox::RemoveTree(unpacked_));
          if (!web_token_) return {};
          BH_ASSIGN(const auto warning, RestoreWebToken(web_token_->data, token));
          if (warning) answer_.warnings.push_back(*warning);
          return {};
        },
        [this, self = shared_from_this()](Result<void> result) {
          if (result) result = OpenAll();
          result ? chore_->respond.AfterSync(answer_) : Refuse(result.error());
        });
  }

  Result<void> OpenAll() {
    for (const Wanted& each : wanted_) {
      BH_ASSIGN(const sessions::Directory::Session session, each.founding->Open());
      answer_.sessions.push_back(session->name());
      if (!session->secrets().empty() || topologies::SecretsNeeded(*session->topology()).empty()) {
        continue;
      }
      answer_.warnings.push_back(Format(
          "{0} needs its secrets again: bulkhead up --name {0} --secrets FILE", session->name()));
    }
    return {};
  }

  void Refuse(const Error& why) const {
    chore_->respond(Fail(why.code, "cannot restore {}: {}", path_.native(), why.message));
  }

  BackgroundTask::Ref chore_;
  std::filesystem::path path_;
  Fd file_;
  std::vector<Wanted> wanted_;
  std::optional<wire::Bytes> web_token_;
  std::filesystem::path unpacked_;
  templates::Cache::Hold hold_;  // These two keep layers and artifacts until the sessions do.
  std::vector<std::shared_ptr<void>> pins_;
  snapshots::RestoreBackup::Answer answer_;
};

// A resent call is answered with the sessions that it made the first time.
bool AnswerRepeatedRestore(const BackgroundTask& chore, size_t wanted) {
  snapshots::RestoreBackup::Answer answer;
  for (const auto& [name, session] : chore.broker.directory().sessions()) {
    if (session->record().created_by == chore.caller) answer.sessions.push_back(name);
  }
  if (chore.caller.empty() || wanted == 0 || answer.sessions.size() != wanted) return false;
  chore.respond.AfterSync(answer);
  return true;
}

Result<std::set<std::string>> ChooseSessions(const snapshots::RestoreBackup& call,
                                             const std::vector<std::string>& present) {
  for (const std::string& name : call.sessions) {
    if (std::ranges::count(present, name) > 0) continue;
    return Fail(Code::kNotFound, "the backup has no session {}; it has: {}", Excerpt(name),
                Join(present));
  }
  const std::vector<std::string>& chosen = call.sessions.empty() ? present : call.sessions;
  if (call.name && chosen.size() != 1) {
    return Fail(Code::kInvalid, "--name is for one session; name one of: {}", Join(present));
  }
  return std::set<std::string>(chosen.begin(), chosen.end());
}

Result<void> CheckNamesAreFree(sessions::Directory& directory, const std::set<std::string>& names) {
  std::vector<std::string> taken;
  std::vector<std::string> others;
  for (const std::string& name : names) {
    (directory.Find(name) || directory.IsClaimed(name) ? taken : others).push_back(name);
  }
  if (taken.empty()) return {};
  return Fail(
      Code::kConflict,
      "nothing was restored, because this home already has: {}. `bulkhead restore FILE {} --name "
      "NEW` restores one beside it{}",
      Join(taken), taken.front(),
      others.empty() ? "" : Format(", and `bulkhead restore FILE {}` the rest", Join(others, " ")));
}

}  // namespace

Result<void> ServeRestore(const BackgroundTask::Ref& chore, snapshots::RestoreBackup call) {
  BH_ASSIGN(const std::filesystem::path path, AbsolutePath(call.file));
  BH_ASSIGN(Fd file, Open(path, O_RDONLY | O_NONBLOCK));
  Result<snapshots::BackupIndex> index = snapshots::ReadBackupIndex(file);
  if (!index) {
    return Fail(index.error().code, "cannot restore {}: {}", path.native(), index.error().message);
  }
  BH_ASSIGN(const std::set<std::string> names, ChooseSessions(call, index->sessions));
  if (AnswerRepeatedRestore(*chore, names.size())) return {};
  if (!call.name) BH_TRY(CheckNamesAreFree(chore->broker.directory(), names));
  std::vector<BackupRestorer::Wanted> wanted;
  for (const std::string& name : names) {
    BH_ASSIGN(auto founding, SessionFork::Begin(chore, call.name.value_or(name), name));
    wanted.push_back({name, std::move(founding)});
  }
  if (!call.sessions.empty() || call.name) index->web_token.reset();
  std::make_shared<BackupRestorer>(chore, path, std::move(file), std::move(wanted),
                                   std::move(index->web_token))
      ->Unpack();
  return {};
}

}  // namespace bulkhead::control
