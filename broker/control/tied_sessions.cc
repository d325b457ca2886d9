#include "broker/control/tied_sessions.h"

#include <algorithm>
#include <cerrno>

#include "broker/control/handlers.h"

namespace bulkhead::control {
namespace {

constexpr Duration kTimeForFirstHolder = std::chrono::seconds(30);
constexpr Duration kRetryDelay = std::chrono::seconds(1);

}  // namespace

TiedSessions::Session TiedSessions::Present(const TiedSession& entry) const {
  Session session = entry.session.lock();
  return session && directory_.Has(session) ? session : nullptr;
}

void TiedSessions::Adopt(const Session& session) {
  const sessions::SessionRecord& record = session->record();
  if (!record.linger_ms && !record.owner) return;
  std::erase_if(entries_, [&](const auto& entry) { return !Present(*entry.second); });
  std::shared_ptr<TiedSession>& entry = entries_[record.number];
  if (entry) return;
  entry = std::make_shared<TiedSession>(loop_, session);
  if (record.owner) return WatchOwner(*entry, *record.owner);
  Arm(*entry, std::max(*record.linger_ms, kTimeForFirstHolder));
}

void TiedSessions::WatchOwner(TiedSession& entry, const Owner& owner) {
  errno = 0;
  entry.owner = OpenProcess({owner.pid, owner.birth});
  if (entry.owner) {
    return entry.owner_watch.emplace(loop_, entry.owner.get()).WhenReadable([this, &entry] {
      Arm(entry, {});
    });
  }
  // A broker that is out of descriptors must not take the owner for dead.
  const bool is_unknown = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  if (!is_unknown) return Arm(entry, {});
  entry.timer.Set(kRetryDelay, [this, &entry, owner] { WatchOwner(entry, owner); });
}

Task<> TiedSessions::Hold(Session session) {
  // A holder leaves by being cancelled, when its connection closes.
  struct Holder {
    ~Holder() {
      if (entry && --entry->holders == 0) ties.Arm(*entry, linger);
    }

    TiedSessions& ties;
    Duration linger;
    std::shared_ptr<TiedSession> entry;
  };
  Holder holder{*this, session->record().linger_ms.value_or(Duration())};
  const auto found = entries_.find(session->record().number);
  if (found != entries_.end() && !session->record().owner) {
    holder.entry = found->second;
    ++holder.entry->holders;
    holder.entry->timer.Cancel();
  }
  co_await session->AwaitRemoval();
}

bool TiedSessions::any() const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const auto& entry) { return Present(*entry.second) != nullptr; });
}

void TiedSessions::Arm(TiedSession& entry, Duration delay) {
  entry.timer.Set(delay, [this, &entry] { Expire(entry); });
}

void TiedSessions::Expire(TiedSession& entry) {
  const Session session = Present(entry);
  if (!session) return;
  // The removal is tried again, since it may fail, or the session may still be starting.
  Arm(entry, kRetryDelay);
  if (!directory_.IsClaimed(session->name()) && !session->awaits_store()) remove_(session);
}

Task<Result<void>> Handle(OperatorCall& call, const Tie& tie) {
  if (tie.hold) {
    co_await call.broker.ties().Hold(call.session);
  } else {
    co_await call.session->AwaitRemoval();
  }
  co_return {};
}

}  // namespace bulkhead::control
