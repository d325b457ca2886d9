#include "broker/sandboxes/cgroups/limit_check.h"

#include <vector>

namespace bulkhead::cgroups {

struct LimitCheck::State {
  WorkQueue lane;
  std::shared_ptr<Confinement> confinement;
  std::vector<std::function<void(bool)>> waiting;
  bool is_looking = false;
};

LimitCheck::LimitCheck(const WorkQueue& lane, std::shared_ptr<Confinement> confinement)
    : state_(std::make_shared<State>(State{lane, std::move(confinement)})) {}

void LimitCheck::Ask(std::function<void(bool)> done) {
  state_->waiting.push_back(std::move(done));
  Look(state_);
}

void LimitCheck::Look(const std::shared_ptr<State>& state) {
  if (state->waiting.empty() || std::exchange(state->is_looking, true)) return;
  state->lane.Add([confinement = state->confinement] { return confinement->IsHitOrFull(); },
                  [state, askers = std::exchange(state->waiting, {})](bool is_hit) {
                    state->is_looking = false;
                    for (const auto& asker : askers) asker(is_hit);
                    Look(state);
                  });
}

}  // namespace bulkhead::cgroups
