#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/backups.h"
#include "broker/control/snapshot_commands.h"
#include "broker/control/take_snapshot.h"
#include "broker/sessions/snapshots/backup.h"
#include "protocol/wire/codec.h"

namespace bulkhead::control {
namespace {

// One `backup`. It takes the sessions one after another, each under a claim of its name, which also
// keeps that session's snapshots, artifacts and layers from being removed.
class BackupWriter : public std::enable_shared_from_this<BackupWriter> {
 public:
  using Session = sessions::Directory::Session;

  BackupWriter(BackgroundTask::Ref chore, bool with_secrets, std::deque<Session> sessions)
      : chore_(std::move(chore)), with_secrets_(with_secrets), waiting_(std::move(sessions)) {}

  void Begin(const std::filesystem::path& file) {
    Step([this, file]() -> Result<void> {
      BH_ASSIGN(packer_, snapshots::Packer::Create(file, snapshots::Packer::Tar::kPax, {},
                                                   chore_->stop.get_token()));
      return {};
    });
  }

 private:
  // Runs `work` off the loop, and then goes on with the next session.
  void Step(std::function<Result<void>()> work) {
    Aside(chore_->broker.loop(), std::move(work),
          [this, self = shared_from_this()](const Result<void>& done) {
            cut_.reset();
            done ? ClaimNext() : Refuse(done.error());
          });
  }

  void ClaimNext() {
    claim_.reset();
    if (waiting_.empty()) return Finish();
    session_ = std::move(waiting_.front());
    waiting_.pop_front();
    chore_->broker.directory().WithClaim(
        session_->name(),
        [this, self = shared_from_this()](sessions::Directory::SharedClaim claim) {
          claim_ = std::move(claim);
          const Result<Session> present = chore_->broker.directory().Find(session_->name());
          if (!present || *present != session_) return Step([] { return Result<void>(); });
          if (session_->view() == nullptr) return Refuse(session_->failure());
          NoteWhatIsLeftOut();
          TakeSnapshot(chore_, session_, RemoteFiles::kAsLastFetched,
                       [this, self](Result<DraftSnapshot> cut) {
                         cut ? Pack(std::move(*cut)) : Refuse(cut.error());
                       });
        });
  }

  void NoteWhatIsLeftOut() {
    if (!with_secrets_ && !session_->secrets().empty()) keyed_.push_back(session_->name());
    for (const core::InstanceRef& place : session_->view()->Lives()) {
      const sessions::RunningLife* running = session_->lives().Find(place.life);
      if (running == nullptr || running->CheckFilesAreHere() || session_->IsFresh(place.instance)) {
        continue;
      }
      answer_.warnings.push_back(
          Format("{0}: {1} runs in a remote box, so the backup has its files as they were when "
                 "that box started; `bulkhead down {0}` brings the newer ones here",
                 session_->name(), place.instance));
    }
  }

  void Pack(DraftSnapshot cut) {
    cut_ = std::move(cut);
    answer_.sessions.push_back(session_->name());
    Step([this, name = session_->name(), folder = session_->folder(),
          stores = StoresOf(chore_->broker)] {
      return snapshots::PackSession(*packer_, name, folder, *cut_, stores, with_secrets_);
    });
  }

  void Finish() {
    if (!keyed_.empty()) {
      answer_.warnings.push_back(
          Format("the secrets of {} are left out; --with-secrets adds them", Join(keyed_)));
    }
    Aside(
        chore_->broker.loop(),
        [this, token = chore_->broker.home().web_token()]() -> Result<void> {
          snapshots::BackupIndex index{answer_.sessions};
          if (access(token.c_str(), F_OK) == 0) {
            BH_ASSIGN(index.web_token.emplace().data, ReadFile(token, kKiB));
          }
          BH_ASSIGN(answer_.size, packer_->Finish({}, wire::Encode(index)));
          return {};
        },
        [this, self = shared_from_this()](const Result<void>& finished) {
          finished ? chore_->respond(answer_) : chore_->respond(finished.error());
        });
  }

  void Refuse(const Error& why) {
    packer_.reset();
    if (!session_) return chore_->respond(why);
    chore_->respond(Fail(why.code,
                         "no backup was written, because of the session {0}: {1}; `--exclude {0}` "
                         "leaves it out",
                         session_->name(), why.message));
  }

  BackgroundTask::Ref chore_;
  bool with_secrets_;
  std::deque<Session> waiting_;
  std::unique_ptr<snapshots::Packer> packer_;
  Session session_;  // These three are of the one that is being added.
  sessions::Directory::SharedClaim claim_;
  DraftSnapshot cut_;
  std::vector<std::string> keyed_;  // Sessions whose secrets are left out.
  snapshots::Backup::Answer answer_;
};

}  // namespace

Result<void> ServeBackup(const BackgroundTask::Ref& chore, snapshots::Backup call) {
  BH_ASSIGN(const std::filesystem::path file, AbsolutePath(call.file));
  sessions::Directory& directory = chore->broker.directory();
  for (std::string& name : call.exclude) {
    BH_ASSIGN(const sessions::Directory::Session session, directory.Find(name));
    name = session->name();
  }
  std::deque<sessions::Directory::Session> sessions;
  for (const auto& [name, session] : directory.sessions()) {
    // A replay's session is a scratch copy, which goes with its command.
    if (session->record().rehearsal || std::ranges::count(call.exclude, name) > 0) continue;
    sessions.push_back(session);
  }
  std::make_shared<BackupWriter>(chore, call.with_secrets.value_or(false), std::move(sessions))
      ->Begin(file);
  return {};
}

}  // namespace bulkhead::control
