#include "broker/control/tied_sessions.h"

#include <algorithm>
#include <cerrno>

namespace bulkhead::control {
namespace {

constexpr Duration kTimeForFirstHolder = std::chrono::seconds(30);
constexpr Duration kRetryDelay = std::chrono::seconds(1);

}  // namespace

TiedSessions::Session TiedSessions::Present(const Entry& entry) const {
  Session session = entry.session.lock();
  return session && directory_.Has(session) ? session : nullptr;
}

void TiedSessions::Adopt(const Session& session) {
  const sessions::SessionRecord& record = session->record();
  if (!record.linger_ms && !record.owner) return;
  std::erase_if(entries_, [&](const auto& entry) { return !Present(*entry.second); });
  std::shared_ptr<Entry>& entry = entries_[record.number];
  if (entry) return;
  entry = std::make_shared<Entry>(loop_, session);
  if (record.owner) return WatchOwner(*entry, *record.owner);
  Arm(*entry, std::max(*record.linger_ms, kTimeForFirstHolder));
}

void TiedSessions::WatchOwner(Entry& entry, const Owner& owner) {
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

std::shared_ptr<void> TiedSessions::Hold(const Session& session) {
  const auto found = entries_.find(session->record().number);
  if (found == entries_.end() || session->record().owner) return nullptr;
  ++found->second->holders;
  found->second->timer.Cancel();
  const Duration linger = session->record().linger_ms.value_or(Duration());
  return {this, [this, linger, weak = std::weak_ptr(found->second)](void* /*ties*/) {
            const auto entry = weak.lock();
            if (entry && --entry->holders == 0) Arm(*entry, linger);
          }};
}

bool TiedSessions::any() const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const auto& entry) { return Present(*entry.second) != nullptr; });
}

void TiedSessions::Arm(Entry& entry, Duration delay) {
  entry.timer.Set(delay, [this, &entry] { Expire(entry); });
}

void TiedSessions::Expire(Entry& entry) {
  const Session session = Present(entry);
  if (!session) return;
  // It is tried again, since the session may still be starting, and a removal may fail.
  Arm(entry, kRetryDelay);
  if (!directory_.IsClaimed(session->name()) && !session->awaits_store()) remove_(session);
}

}  // namespace bulkhead::control
