#include "broker/control/preparations.h"

#include <utility>

namespace bulkhead::control {

PendingStart Preparations::Begin(std::string session) {
  std::erase_if(all_, [](const auto& preparation) { return preparation.expired(); });
  auto preparation = std::make_shared<Entry>(Entry{std::move(session)});
  all_.push_back(preparation);
  return preparation;
}

void Preparations::CallOff(const std::optional<std::string>& session, const Error& why) {
  // All are marked first, since one that ends hands its session's name to the next.
  std::vector<std::shared_ptr<Entry>> chosen;
  for (const auto& weak : all_) {
    const auto preparation = weak.lock();
    if (!preparation || (session && preparation->session != *session)) continue;
    preparation->called_off = why;
    chosen.push_back(preparation);
  }
  for (const auto& preparation : chosen) {
    if (const auto cancel = std::exchange(preparation->cancel, nullptr)) cancel(why);
  }
}

}  // namespace bulkhead::control
