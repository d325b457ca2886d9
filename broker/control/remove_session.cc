#include "broker/control/remove_session.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/control/handlers.h"
#include "broker/core/policy.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {
namespace {

using sessions::Directory;

// The report should fit one line, so the search stops after this many.
constexpr size_t kMostWorkspacesNamed = 5;

struct UnsavedItems {
  void Add(uint64_t count, std::string_view noun, std::string command) {
    if (count == 0) return;
    items.push_back(Count(count, noun));
    commands.push_back(std::move(command));
  }

  std::vector<std::string> items;
  std::vector<std::string> commands;  // The commands that get at the items.
};

// Who cleans up. A session's owner has had the chance to read the operator's mail, and may not
// want it.
enum class Cleaner { kOwner, kPrune, kForce };

// All unsaved work but what is in workspaces.
Result<UnsavedItems> FindUnsavedState(sessions::HostedSession& session, Cleaner cleaner) {
  BH_TRY(session.CheckLoaded());
  const std::string& name = session.name();
  BH_ASSIGN(const core::UnsavedMail mail, session.view()->CountUnsavedMail());
  // A fork's first snapshot is only what it began as.
  std::vector<std::string> snapshots = session.folder().SnapshotNames();
  std::erase(snapshots, session.record().origin);
  UnsavedItems unsaved;
  unsaved.Add(mail.unsettled, "unsettled message", "bulkhead up --name " + name);
  for (const MailboxInfo& mailbox : session.view()->Describe().mailboxes) {
    if (cleaner == Cleaner::kOwner || mailbox.name != core::kOperator) continue;
    unsaved.Add(mailbox.mail + mailbox.held, "unread message", "bulkhead recv " + name);
  }
  unsaved.Add(mail.dead, "dead letter", "bulkhead dead list " + name);
  unsaved.Add(snapshots.size(), "snapshot", "bulkhead snapshots " + name);
  unsaved.Add(session.view()->kept_volumes().size(), "kept volume", "bulkhead volumes " + name);
  return unsaved;
}

// This blocks.
UnsavedItems FindUnsavedWorkspaces(const std::string& session,
                                   const std::vector<sessions::ListedVolume>& volumes,
                                   const sessions::Workspaces& workspaces, Duration patience) {
  UnsavedItems unsaved;
  for (const auto& [info, place] : volumes) {
    const auto work = place.root ? std::nullopt : workspaces.UnsavedWork(place.volume, patience);
    if (!work) continue;
    if (unsaved.items.size() == kMostWorkspacesNamed) {
      unsaved.items.emplace_back("more workspaces");
      break;
    }
    if (unsaved.items.empty()) {
      unsaved.commands.push_back(Format("bulkhead cp {}:{}:/workspace DIR", session, info.name));
    }
    unsaved.items.push_back(Format("{}: {}", info.name, *work));
  }
  return unsaved;
}

// The session must be at rest, and its name claimed.
Task<Result<UnsavedItems>> FindUnsaved(Loop& loop, sessions::HostedSession& session,
                                       Cleaner cleaner) {
  BH_CO_ASSIGN(const UnsavedItems state, FindUnsavedState(session, cleaner));
  const Duration patience =
      cleaner == Cleaner::kForce ? sessions::kTimeToReport : sessions::kTimeToDecide;
  const uint32_t visits = session.lives().table().visits_made();
  auto search = [name = session.name(), volumes = sessions::ListVolumes(session),
                 workspaces = sessions::Workspaces(session),
                 patience] { return FindUnsavedWorkspaces(name, volumes, workspaces, patience); };
  UnsavedItems all = co_await loop.Offload(std::move(search));
  all.items.insert(all.items.end(), state.items.begin(), state.items.end());
  all.commands.insert(all.commands.end(), state.commands.begin(), state.commands.end());
  // `exec` and `cp` do not wait for the claim, and may have written where the search had been.
  all.Add(session.lives().table().visits_made() - visits, "new command",
          "bulkhead volumes " + session.name());
  co_return all;
}

std::string WhyKept(const std::string& session, const UnsavedItems& unsaved) {
  return Format(
      "{0} is stopped and kept, for its unsaved work ({1}); get it with `{2}`, or drop it with "
      "`bulkhead rm {0}`",
      session, Join(unsaved.items, "; "), Join(unsaved.commands, "` and `"));
}

bool HasBeenQuietFor(const sessions::HostedSession& session, Duration time) {
  if (session.view() == nullptr) return false;
  const Result<std::optional<Instant>> last = session.view()->LastEventAt();
  // A fork or an import has the journal of the session that it was made from.
  return last && Now() - std::max(last->value_or(Instant()), session.record().created_at) >= time;
}

// Removes a stopped session if `prune` should, and notes the outcome in `answer`.
Task<> PruneSession(Broker& broker, Directory::Session session, const Prune& prune,
                    Prune::Answer& answer) {
  const std::string name = session->name();
  const bool all = prune.all.value_or(false);
  if (prune.older_than_ms && !HasBeenQuietFor(*session, *prune.older_than_ms)) co_return;
  if (!all) {
    // Only a session whose work came to an end has a result.
    const SessionInfo info = session->Describe();
    if (!info.ok.has_value() || !session->IsAtRest()) {
      answer.passed_over[name] =
          info.ok.has_value() ? "a command runs in it" : info.ended.value_or("it has not started");
      co_return;
    }
  }

  const Directory::Claim claim = co_await broker.directory().ClaimName(name);
  const Cleaner cleaner = all ? Cleaner::kForce : Cleaner::kPrune;
  const Result<UnsavedItems> unsaved = co_await FindUnsaved(broker.loop(), *session, cleaner);
  const std::string work = unsaved ? Join(unsaved->items, "; ") : "";
  if (!all && (!unsaved || !work.empty())) {
    answer.passed_over[name] =
        unsaved ? Format("it has unsaved work ({})", work) : unsaved.error().message;
    co_return;
  }
  if (!prune.dry_run.value_or(false)) {
    const Result<void> removed = co_await broker.directory().Remove(session);
    if (!removed) {
      answer.failed[name] = removed.error().message;
      co_return;
    }
  }
  answer.removed.push_back(name);
  if (!work.empty()) answer.unsaved[name] = work;
}

}  // namespace

Task<Result<Remove::Answer>> RemoveSession(Broker& broker, Directory::Session session,
                                           bool keep_unsaved) {
  const std::string why = keep_unsaved ? "the operator stopped it" : "it is being removed";
  broker.pending_starts().Cancel(
      session->name(),
      Fail(Code::kCancelled, "{} was {}", session->name(), keep_unsaved ? "stopped" : "removed"));
  // An `up` that waits for this session's agents to start has the name until they have ended.
  session->Stop(why);
  const Directory::Claim claim = co_await broker.directory().ClaimName(session->name());
  Remove::Answer answer;
  if (!broker.directory().Has(session)) co_return answer;
  session->Stop(why);
  co_await session->AwaitRest();

  const Cleaner cleaner = keep_unsaved ? Cleaner::kOwner : Cleaner::kForce;
  const Result<UnsavedItems> unsaved = co_await FindUnsaved(broker.loop(), *session, cleaner);
  if (keep_unsaved && !unsaved) co_return unsaved.error();
  if (unsaved) answer.unsaved = unsaved->items;
  if (keep_unsaved && !answer.unsaved.empty()) {
    co_return Remove::Answer{answer.unsaved, WhyKept(session->name(), *unsaved)};
  }
  BH_CO_TRY(co_await broker.directory().Remove(session));
  co_return answer;
}

Answering<Remove> Handle(OperatorCall& call, const Remove& remove) {
  const Result<Directory::Session> session = call.FindSession();
  // An id that no session has is that of one that was removed already.
  if (!session && IsId(call.session_name.value_or(""))) co_return Remove::Answer();
  if (!session) co_return session.error();
  call.broker.store().PrepareToErase();
  co_return co_await RemoveSession(call.broker, *session, remove.keep_unsaved.value_or(false));
}

Answering<Prune> Handle(OperatorCall& call, const Prune& prune) {
  const Directory& directory = call.broker.directory();
  Prune::Answer answer;
  // Sessions come and go meanwhile, so each is looked up by the name of the one before it.
  for (auto next = directory.sessions().begin(); next != directory.sessions().end();) {
    const Directory::Session session = next->second;
    if (!session->is_running() && !directory.IsClaimed(session->name())) {
      co_await PruneSession(call.broker, session, prune, answer);
    }
    next = directory.sessions().upper_bound(session->name());
  }
  co_return answer;
}

}  // namespace bulkhead::control
