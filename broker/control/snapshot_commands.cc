#include "broker/control/snapshot_commands.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/backups.h"
#include "broker/control/fork_session.h"
#include "broker/control/take_snapshot.h"
#include "broker/control/workspace_diff.h"
#include "broker/core/policy.h"
#include "broker/sessions/snapshots/bundle.h"
#include "topologies/names.h"
#include "topologies/relations.h"

namespace bulkhead::control {
namespace {

using Hosted = sessions::Directory::Session;
using snapshots::Snapshot;

constexpr Duration kRehearsalLinger = std::chrono::seconds(2);

// A resent call is answered with the session that it made the first time.
bool AnswerRepeat(const BackgroundTask& chore) {
  for (const auto& [name, session] : chore.broker.directory().sessions()) {
    if (chore.caller.empty() || session->record().created_by != chore.caller) continue;
    chore.respond.AfterSync(snapshots::Created{name, session->record().Id()});
    return true;
  }
  return false;
}

// The snapshot of that name, or else one that is taken now.
Result<void> WithSnapshot(const BackgroundTask::Ref& chore, const Hosted& session,
                          const std::optional<std::string>& name,
                          const std::function<void(DraftSnapshot)>& use) {
  if (!name) {
    TakeSnapshot(chore, session, RemoteFiles::kRefuse,
                 [chore, use](const Result<DraftSnapshot>& draft) {
                   draft ? use(*draft) : chore->respond(draft.error());
                 });
    return {};
  }
  BH_ASSIGN(Snapshot named, snapshots::FindSnapshot(session->folder(), *name));
  use(std::make_shared<const Snapshot>(std::move(named)));
  return {};
}

Result<snapshots::SnapshotListing> ListingOf(const Snapshot& snapshot) {
  BH_ASSIGN(const snapshots::Info info, snapshot.ReadInfo());
  return snapshots::SnapshotListing{snapshot.name(), info.taken_at, info.size};
}

Result<snapshots::SnapshotListing> Keep(const Snapshot& draft, const Snapshot& named) {
  if (std::rename(draft.folder.root.c_str(), named.folder.root.c_str()) != 0) {
    return FailErrno("cannot create {}", named.folder.root.native());
  }
  BH_TRY(SyncFolder(named.folder.root.parent_path()));
  return ListingOf(named);
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::SnapshotTake& take) {
  const std::vector<std::string> taken = session->folder().SnapshotNames();
  uint64_t number = 1;
  for (const auto& [snapshot, info] : snapshots::ListSnapshots(session->folder())) {
    if (chore->caller.empty() || info.taken_by != chore->caller) continue;
    chore->respond(ListingOf(snapshot));
    return {};
  }
  for (const std::string& name : taken) {
    if (name.starts_with('s')) number = std::max(number, strtoul(&name[1], nullptr, 10) + 1);
  }
  const std::string name = take.name.value_or(Format("s{}", number));
  if (!topologies::IsName(name)) return Error{Code::kInvalid, topologies::NotAName(name)};
  if (std::ranges::count(taken, name) > 0) {
    return Fail(Code::kConflict,
                "{0} has a snapshot {1} already; choose another name, or remove it",
                session->name(), name);
  }
  const Snapshot named{{session->folder().snapshots() / name}};
  return WithSnapshot(chore, session, std::nullopt, [chore, named](const DraftSnapshot& draft) {
    Aside(
        chore->broker.loop(), [draft, named] { return Keep(*draft, named); },
        [chore](const auto& listing) { chore->respond(listing); });
  });
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::SnapshotList& /*list*/) {
  Aside(
      chore->broker.loop(),
      [folder = session->folder()] {
        snapshots::SnapshotList::Answer answer;
        for (const auto& [snapshot, info] : snapshots::ListSnapshots(folder)) {
          answer.snapshots.push_back({snapshot.name(), info.taken_at, info.size});
        }
        return answer;
      },
      [chore](const auto& answer) { chore->respond(answer); });
  return {};
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::SnapshotRemove& remove) {
  BH_ASSIGN(const Snapshot snapshot, snapshots::FindSnapshot(session->folder(), remove.name));
  if (remove.name == session->record().origin) {
    return Fail(Code::kConflict, "{} began as {} and shares its files, so that goes only with it",
                session->name(), remove.name);
  }
  Aside(
      chore->broker.loop(),
      [root = snapshot.folder.root]() -> Result<void> {
        // So that a crash leaves no part of it under its name.
        const std::filesystem::path aside = root.parent_path() / ('.' + RandomHex(8));
        if (std::rename(root.c_str(), aside.c_str()) != 0) return FailErrno("cannot remove it");
        BH_TRY(SyncFolder(root.parent_path()));
        return sandbox::RemoveTree(aside);
      },
      [chore](const Result<void>& removed) {
        chore->broker.templates().Trim();
        chore->respond(removed);
      });
  return {};
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::Fork& fork) {
  if (AnswerRepeat(*chore)) return {};
  BH_ASSIGN(const auto founding, SessionFork::Begin(chore, fork.name, session->name()));
  return WithSnapshot(chore, session, fork.snapshot, [founding, session, fork](DraftSnapshot from) {
    const std::string& origin = founding->record().origin.emplace(fork.snapshot.value_or("fork"));
    founding->Restore(std::move(from), origin, session->secrets());
  });
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::SessionExport& call) {
  BH_ASSIGN(const std::filesystem::path file, AbsolutePath(call.file));
  return WithSnapshot(chore, session, call.snapshot, [chore, session, file](DraftSnapshot from) {
    Aside(
        chore->broker.loop(),
        [from = std::move(from), file, stores = StoresOf(chore->broker),
         secrets = session->secrets(), stop = chore->stop.get_token()] {
          return snapshots::WriteBundle(*from, stores, secrets, file, stop);
        },
        [chore](const Result<snapshots::SessionExport::Answer>& written) {
          chore->respond(written);
        });
  });
}

// Whoever has the snapshot keeps its layers and artifacts from being collected.
Result<DraftSnapshot> Shelve(const BackgroundTask::Ref& chore, snapshots::Unpacked unpacked) {
  BH_ASSIGN(auto hold, chore->broker.templates().Adopt(unpacked.needs.layers));
  const auto clear = [&loop = chore->broker.loop(), hold,
                      pins = std::move(unpacked.needs.pins)](const Snapshot* snapshot) {
    const std::unique_ptr<const Snapshot> owned(snapshot);
    loop.Offload([all = owned->folder.root.parent_path()] { (void)sandbox::RemoveTree(all); },
                 [] {});
  };
  return DraftSnapshot(new Snapshot(std::move(unpacked.snapshot)), clear);
}

Result<void> ServeImport(const BackgroundTask::Ref& chore, const snapshots::SessionImport& import) {
  if (AnswerRepeat(*chore)) return {};
  BH_ASSIGN(const std::filesystem::path path, AbsolutePath(import.file));
  const auto refusal = [path](const Error& why) {
    return Fail(why.code, "cannot import {}: {}", path.native(), why.message);
  };
  const auto file = std::make_shared<Fd>();
  BH_ASSIGN(*file, Open(path, O_RDONLY | O_NONBLOCK));
  const Result<snapshots::Label> label = snapshots::ReadLabel(*file);
  if (!label) return refusal(label.error());
  if (label->index_size) return refusal({Code::kInvalid, "it is a backup; use `bulkhead restore`"});
  BH_ASSIGN(const auto founding, SessionFork::Begin(chore, import.name, label->name));
  Broker& broker = chore->broker;
  const imports::ImportJob job = UnpackingJob(*chore, founding->folder().root / "unpacked");
  Aside(
      broker.loop(),
      [file, job, stores = StoresOf(broker)] {
        return snapshots::UnpackBundle(*file, stores, job);
      },
      [chore, founding, refusal](Result<snapshots::Unpacked> unpacked) {
        const auto snapshot = unpacked ? Shelve(chore, std::move(*unpacked)) : unpacked.error();
        snapshot ? founding->Restore(*snapshot, "import", {})
                 : chore->respond(refusal(snapshot.error()));
      });
  return {};
}

std::vector<std::string> LiveServices(const topologies::Topology& topology,
                                      std::string_view agent) {
  std::vector<std::string> names;
  for (const topologies::Service& service : topology.services) {
    const auto leads_there = [&](const auto& link) {
      return link.from == agent && link.to == service.name;
    };
    if (!service.record && std::ranges::any_of(topology.links, leads_there)) {
      names.push_back(service.name);
    }
  }
  return names;
}

Result<void> OpenRehearsal(const BackgroundTask& chore, SessionFork& founding,
                           const snapshots::Artifacts& artifacts) {
  BH_ASSIGN(const Hosted session, founding.Open());
  for (const auto& [ref, stored] : artifacts) {
    BH_TRY(session->ChangeSoon(core::AddArtifact{core::kOperatorLife, ref, stored}));
  }
  const sessions::Rehearsal& rehearsal = *session->record().rehearsal;
  snapshots::Rehearse::Answer answer{.name = session->name(), .session_id = session->record().Id()};
  if (!rehearsal.offline) {
    answer.live_services = LiveServices(*session->topology(), core::AgentOf(rehearsal.instance));
  }
  chore.respond(answer);
  return {};
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::Rehearse& rehearse) {
  const std::string agent(core::AgentOf(rehearse.instance));
  BH_TRY(session->view()->PlaceOfInstance(agent));
  if (session->FindAgent(agent)->external && !rehearse.run) {
    return Fail(Code::kInvalid, "{} is external, so say with --run what to run in its place",
                agent);
  }
  if (rehearse.instance != agent &&
      !topologies::IsName('a' + rehearse.instance.substr(agent.size() + 1))) {
    return Fail(Code::kInvalid, "{} cannot name an instance", Excerpt(rehearse.instance));
  }
  BH_ASSIGN(const snapshots::Artifacts artifacts, session->view()->Artifacts());
  BH_ASSIGN(const auto founding, SessionFork::Begin(chore, {}, session->name() + "-replay"));
  founding->Resemble(session->record());
  sessions::SessionRecord& record = founding->record();
  record.linger_ms = kRehearsalLinger;
  record.rehearsal = {rehearse.instance, rehearse.run, rehearse.offline.value_or(false)};
  // An imported session has none, and a recording needs none.
  secrets::Secrets secrets = session->secrets();
  for (const std::string& name : topologies::SecretsNeeded(*session->topology())) {
    secrets.try_emplace(name, egress::kPlaceholderKey);
  }
  Aside(
      chore->broker.loop(),
      [from = session->folder(), to = founding->folder(), secrets,
       stop = chore->stop.get_token()]() -> Result<void> {
        std::error_code ignored;  // The next steps say what is wrong.
        std::filesystem::create_directories(to.root, ignored);
        BH_TRY(snapshots::ShareInputs(from, to, stop));
        return secrets::Save(to.secrets(), secrets);
      },
      [chore, founding, artifacts](Result<void> result) {
        if (result) result = OpenRehearsal(*chore, *founding, artifacts);
        if (!result) chore->respond(result.error());
      });
  return {};
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::Cue& cue) {
  chore->respond(session->Change(cue));
  return {};
}

Result<void> ServeCopy(const BackgroundTask::Ref& chore, const Hosted& session,
                       const snapshots::Diff& diff) {
  return ServeDiff(chore, *session, diff);
}

template <class Op>
Result<void> ServeInTurn(const BackgroundTask::Ref& chore, const Hosted& session, const Op& op) {
  constexpr bool kOnlyLooks = std::is_same_v<Op, snapshots::SnapshotList> ||
                              std::is_same_v<Op, snapshots::Diff> ||
                              std::is_same_v<Op, snapshots::Cue>;
  if (kOnlyLooks) return ServeCopy(chore, session, op);
  chore->broker.directory().WithClaim(session->name(), [chore, session, op](auto claim) {
    chore->claims.push_back(std::move(claim));
    Result<void> result = chore->Check();
    if (result && session->view() == nullptr) result = session->failure();
    if (result) result = ServeCopy(chore, session, op);
    if (!result) chore->respond(result.error());
  });
  return {};
}

}  // namespace

snapshots::Stores StoresOf(Broker& broker) {
  return {broker.artifacts().blobs(), broker.templates().folder()};
}

Result<std::filesystem::path> AbsolutePath(const wire::Bytes& file) {
  if (file.data.starts_with('/') && file.data.find('\0') == std::string::npos) return file.data;
  return Error{Code::kInvalid, "`file` must be an absolute path"};
}

imports::ImportJob UnpackingJob(const BackgroundTask& chore, std::filesystem::path into) {
  const bool is_root = geteuid() == 0;
  const uid_t sandbox_uid = chore.broker.config().sandbox_uid;
  return {.into = std::move(into),
          .uid = is_root ? sandbox_uid : geteuid(),
          .gid = is_root ? sandbox_uid : getegid(),
          .max_size = 1024 * kGiB,
          .max_entries = 100'000'000,
          .stop = chore.stop.get_token()};
}

Result<void> ServeCopyCommand(const BackgroundTask::Ref& chore, const Result<Hosted>& session,
                              snapshots::SnapshotCommand command) {
  return std::visit(
      [&]<class Op>(const Op& op) -> Result<void> {
        if constexpr (std::is_same_v<Op, snapshots::SessionImport>) {
          return ServeImport(chore, op);
        } else if constexpr (std::is_same_v<Op, snapshots::Backup>) {
          return ServeBackup(chore, op);
        } else if constexpr (std::is_same_v<Op, snapshots::RestoreBackup>) {
          return ServeRestore(chore, op);
        } else {
          return session ? ServeInTurn(chore, *session, op) : session.error();
        }
      },
      command);
}

}  // namespace bulkhead::control
