#include "broker/sessions/box_time.h"

#include "base/fd.h"
#include "base/units.h"
#include "broker/core/policy.h"
#include "broker/sessions/log.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sessions {

BoxTime::BoxTime(fs::path file) : file_(std::move(file)) {
  const Result<std::string> packed = ReadFile(file_, 64 * kMiB);
  if (Result<Times> times = packed ? wire::Decode<Times>(*packed) : packed.error()) {
    times_ = std::move(*times);
  }
}

void BoxTime::Add(const std::string& instance, Duration time) {
  times_.instances[instance] += time;
  const Result<void> saved = ReplaceFile(file_, wire::Encode(times_), /*sync=*/false);
  if (!saved) LogError(saved.error().message);
}

void BoxTime::Describe(core::SessionInfo& info) const {
  const auto add = [](std::optional<double>& sum, double more) { sum = sum.value_or(0) + more; };
  std::map<std::string_view, core::AgentInfo*> rows;
  for (core::AgentInfo& agent : info.agents) {
    if (agent.box_seconds) add(info.box_seconds, *agent.box_seconds);
    if (!times_.instances.empty()) rows[agent.name] = &agent;
  }
  for (const auto& [instance, time] : times_.instances) {
    const double seconds = std::chrono::duration<double>(time).count();
    add(info.box_seconds, seconds);
    // The empty places of a range share one row, or have none.
    const auto row = rows.find(rows.contains(instance) ? instance : core::AgentOf(instance));
    if (row != rows.end()) add(row->second->box_seconds, seconds);
  }
}

}  // namespace bulkhead::sessions
