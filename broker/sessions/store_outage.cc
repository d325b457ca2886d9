#include "broker/sessions/store_outage.h"

#include <algorithm>

#include "broker/sessions/log.h"

namespace bulkhead::sessions {
namespace {

// Long enough for clients to resend and be told what is wrong.
constexpr Duration kRecoveryDelay = std::chrono::seconds(1);

}  // namespace

// Whoever adds something new should hear at once that the disk takes nothing. Any other call waits,
// so that a full disk neither ends workers nor costs them their results.
bool StoreOutage::Postpones(const wire::AgentCall& command) {
  if (const auto* step = std::get_if<wire::Step>(&command)) {
    return !step->ack.empty() || !step->nack.empty() || !step->reply.empty() ||
           std::ranges::any_of(step->send,
                               [](const auto& send) { return send.forwards.has_value(); });
  }
  return !std::holds_alternative<wire::Send>(command) &&
         !std::holds_alternative<wire::Ask>(command) &&
         !std::holds_alternative<wire::BoardSet>(command);
}

void StoreOutage::Begin() {
  LogError(store_.failure()->message);
  unload_(*store_.failure());
  store_.Close();
  retry_timer_.Set(kRecoveryDelay, [this] { TryToRecover(); });
}

void StoreOutage::GiveUp(bool last_try) {
  if (last_try && retry_timer_.armed()) TryToRecover();
  has_given_up_ = true;
}

void StoreOutage::TryToRecover() {
  retry_timer_.Cancel();
  if (has_given_up_) return;
  if (!store_.Open()) return retry_timer_.Set(kRecoveryDelay, [this] { TryToRecover(); });
  LogInfo("the store is open again");
  if (const Result<void> loaded = load_(); !loaded) LogError(loaded.error().message);
  // If the store has failed again already, a retry would only start each call's wait anew, for
  // ever.
  if (!store_.failure()) ended_.NotifyAll();
}

}  // namespace bulkhead::sessions
