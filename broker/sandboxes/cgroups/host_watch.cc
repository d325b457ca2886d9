#include "broker/sandboxes/cgroups/host_watch.h"

#include <algorithm>

#include "base/units.h"

namespace bulkhead::cgroups {

std::shared_ptr<HostWatch::Member> HostWatch::Add(Member member) {
  auto added = std::make_shared<Member>(std::move(member));
  members_.push_back(added);
  if (!std::exchange(is_running_, true)) LookNow();
  return added;
}

void HostWatch::LookNow() {
  std::erase_if(members_, [](const std::weak_ptr<Member>& member) { return member.expired(); });
  is_running_ = !members_.empty();
  if (!is_running_) return;
  Lives lives;
  lives.reserve(members_.size());
  for (const auto& member : members_) lives.push_back(member.lock()->confinement);
  const auto report = std::make_shared<Report>();
  loop_.Offload([report, look = look_, lives = std::move(lives)] { *report = look(lives); },
                [this, report, alive = std::weak_ptr(alive_)] {
                  if (alive.expired()) return;
                  // Members have only been added since, so the indexes still hold.
                  for (const size_t culprit : report->culprits) {
                    if (const auto member = members_[culprit].lock()) member->blamed();
                  }
                  timer_.Set(report->next, [this] { LookNow(); });
                });
}

Duration TimeToUseUp(uint64_t room, Duration cost) {
  constexpr uint64_t kFastestUse = 4 * kMiB;  // In a millisecond.
  constexpr uint64_t kSoonest = 20;
  constexpr uint64_t kLatest = 30'000;
  return std::max(Duration(std::clamp(room / kFastestUse, kSoonest, kLatest)), 20 * cost);
}

}  // namespace bulkhead::cgroups
