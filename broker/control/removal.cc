#include "broker/control/removal.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/control/background_task.h"
#include "broker/core/policy.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {
namespace {

using sessions::Directory;

// So that the report fits one line. The search stops there too.
constexpr size_t kMostWorkspacesNamed = 5;

struct Unsaved {
  void Add(uint64_t count, std::string_view noun, std::string command) {
    if (count == 0) return;
    items.push_back(Count(count, noun));
    commands.push_back(std::move(command));
  }

  std::vector<std::string> items;
  std::vector<std::string> commands;  // That get at them.
};

// Who cleans up. A session's owner has had the chance to read the operator's mail, and may not
// want it.
enum class Cleaner { kOwner, kPrune, kForce };

// All but what is in workspaces.
Result<Unsaved> UnsavedState(sessions::HostedSession& session, Cleaner cleaner) {
  if (session.view() == nullptr) return session.failure();
  const std::string& name = session.name();
  BH_ASSIGN(const core::UnsavedMail mail, session.view()->CountUnsavedMail());
  // A fork's first snapshot is only what it began as.
  std::vector<std::string> snapshots = session.folder().SnapshotNames();
  std::erase(snapshots, session.record().origin);
  Unsaved unsaved;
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

// It blocks.
Unsaved UnsavedWorkspaces(const std::string& session,
                          const std::vector<sessions::ListedVolume>& volumes,
                          const sessions::Workspaces& workspaces, Duration patience) {
  Unsaved unsaved;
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
void FindUnsaved(Broker& broker, sessions::HostedSession& session, Cleaner cleaner,
                 const std::function<void(Result<Unsaved>)>& done) {
  const Result<Unsaved> state = UnsavedState(session, cleaner);
  const Duration patience =
      cleaner == Cleaner::kForce ? sessions::kTimeToReport : sessions::kTimeToDecide;
  if (!state) return done(state);
  Aside(
      broker.loop(),
      [name = session.name(), volumes = sessions::ListVolumes(session),
       workspaces = sessions::Workspaces(session), state = *state, patience] {
        Unsaved all = UnsavedWorkspaces(name, volumes, workspaces, patience);
        all.items.insert(all.items.end(), state.items.begin(), state.items.end());
        all.commands.insert(all.commands.end(), state.commands.begin(), state.commands.end());
        return all;
      },
      [done, visits = session.lives().visits_made(),
       searched = session.shared_from_this()](Unsaved all) {
        // `exec` and `cp` do not wait for the claim, and may have written where the search had
        // been.
        all.Add(searched->lives().visits_made() - visits, "new command",
                "bulkhead volumes " + searched->name());
        done(std::move(all));
      });
}

std::string WhyKept(const std::string& session, const Unsaved& unsaved) {
  return Format(
      "{0} is stopped and kept, for its unsaved work ({1}); get it with `{2}`, or drop it with "
      "`bulkhead rm {0}`",
      session, Join(unsaved.items, "; "), Join(unsaved.commands, "` and `"));
}

void RemoveAtRest(Broker& broker, const Directory::Session& session, bool keep_unsaved,
                  const std::function<void(const Result<Remove::Answer>&)>& done) {
  const Cleaner cleaner = keep_unsaved ? Cleaner::kOwner : Cleaner::kForce;
  FindUnsaved(broker, *session, cleaner, [=, &broker](const Result<Unsaved>& unsaved) {
    if (keep_unsaved && !unsaved) return done(unsaved.error());
    const Remove::Answer answer{unsaved ? unsaved->items : std::vector<std::string>()};
    if (keep_unsaved && !answer.unsaved.empty()) {
      return done(Remove::Answer{answer.unsaved, WhyKept(session->name(), *unsaved)});
    }
    broker.directory().Remove(session, [answer, done](const Result<void>& removed) {
      removed ? done(answer) : done(removed.error());
    });
  });
}

// One `prune`. It takes the sessions one after another, each under a claim of its name.
class Pruning : public std::enable_shared_from_this<Pruning> {
 public:
  Pruning(Broker& broker, Prune prune, std::function<void(const Result<Prune::Answer>&)> done)
      : broker_(broker), prune_(prune), done_(std::move(done)) {}

  // Goes on with the first session whose name comes after `last`.
  void GoOn(const std::string& last) {
    const auto& sessions = broker_.directory().sessions();
    for (auto next = sessions.upper_bound(last); next != sessions.end(); ++next) {
      const Directory::Session session = next->second;
      if (!IsCandidate(*session)) continue;
      return broker_.directory().WithClaim(
          session->name(), [&](const Directory::SharedClaim& claim) {
            FindUnsaved(
                broker_, *session, is_all() ? Cleaner::kForce : Cleaner::kPrune,
                [self = shared_from_this(), session, claim](const Result<Unsaved>& unsaved) {
                  self->Decide(session, claim, unsaved);
                });
          });
    }
    done_(answer_);
  }

 private:
  bool is_all() const { return prune_.all.value_or(false); }

  bool IsOldEnough(sessions::HostedSession& session) const {
    if (!prune_.older_than_ms) return true;
    if (session.view() == nullptr) return false;
    const Result<std::optional<Instant>> last = session.view()->LastEventAt();
    // A fork or an import has the journal of the session that it was made from.
    return last && Now() - std::max(last->value_or(Instant()), session.record().created_at) >=
                       *prune_.older_than_ms;
  }

  bool IsCandidate(sessions::HostedSession& session) {
    if (session.is_running() || broker_.directory().IsClaimed(session.name())) return false;
    if (!IsOldEnough(session)) return false;
    if (is_all()) return true;
    // Only a session whose work came to an end has a result.
    const SessionInfo info = session.Describe();
    if (info.ok.has_value() && session.IsAtRest()) return true;
    answer_.passed_over[session.name()] =
        info.ok.has_value() ? "a command runs in it" : info.ended.value_or("it has not started");
    return false;
  }

  void Decide(const Directory::Session& session, const Directory::SharedClaim& claim,
              const Result<Unsaved>& unsaved) {
    const std::string& name = session->name();
    const std::string work = unsaved ? Join(unsaved->items, "; ") : "";
    const auto go_on = [self = shared_from_this(), name] { self->GoOn(name); };
    if (!is_all() && (!unsaved || !work.empty())) {
      answer_.passed_over[name] =
          unsaved ? Format("it has unsaved work ({})", work) : unsaved.error().message;
      return broker_.loop().Post(go_on);
    }
    answer_.removed.push_back(name);
    if (!work.empty()) answer_.unsaved[name] = work;
    if (prune_.dry_run.value_or(false)) return broker_.loop().Post(go_on);
    broker_.directory().Remove(session, [this, go_on, claim](const Result<void>& removed) {
      if (removed) return go_on();
      // One that cannot be removed does not stop the rest.
      answer_.failed[answer_.removed.back()] = removed.error().message;
      answer_.unsaved.erase(answer_.removed.back());
      answer_.removed.pop_back();
      go_on();
    });
  }

  Broker& broker_;
  Prune prune_;
  std::function<void(const Result<Prune::Answer>&)> done_;
  Prune::Answer answer_;
};

}  // namespace

void RemoveSession(Broker& broker, const Directory::Session& session, const Remove& remove,
                   std::function<void(const Result<Remove::Answer>&)> done) {
  const bool keep_unsaved = remove.keep_unsaved.value_or(false);
  const std::string why = keep_unsaved ? "the operator stopped it" : "it is being removed";
  broker.preparations().CallOff(
      session->name(),
      Fail(Code::kCancelled, "{} was {}", session->name(), keep_unsaved ? "stopped" : "removed"));
  // An `up` that waits for this session's agents to start has the name until they have ended.
  session->Stop(why);
  broker.directory().WithClaim(
      session->name(), [=, &broker, done = std::move(done)](const Directory::SharedClaim& claim) {
        if (!broker.directory().Has(session)) return done(Remove::Answer{});
        session->Stop(why);
        session->Until([=, &broker] {
          if (!session->IsAtRest()) return false;
          RemoveAtRest(broker, session, keep_unsaved,
                       [claim, done](const auto& result) { done(result); });
          return true;
        });
      });
}

void PruneSessions(Broker& broker, const Prune& prune,
                   std::function<void(const Result<Prune::Answer>&)> done) {
  std::make_shared<Pruning>(broker, prune, std::move(done))->GoOn("");
}

}  // namespace bulkhead::control
