// The member of Session by which the host says that a life is filling its disk.

#include "base/format.h"
#include "broker/core/session_state.h"

namespace bulkhead::core {

void Session::PauseForDisk(LifeId life, Instant now) {
  Instance* const instance = state_->roster.FindLiving(life);
  if (instance == nullptr || instance->paused || instance->stopping) return;
  state_->Act(now, [&] {
    state_->roster.SetPaused(*instance, true);
    instance->filled_disk = true;
    state_->roster.Save(*instance);
    state_->context.Record(SessionChanged{
        "paused", Format("{0} was filling the disk; free some room, and then run `bulkhead resume "
                         "{1} {0}`",
                         instance->name, state_->name)});
  });
}

}  // namespace bulkhead::core
