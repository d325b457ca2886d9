#include "broker/sessions/placement.h"

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "broker/core/policy.h"
#include "broker/sessions/log.h"
#include "protocol/wire/codec.h"
#include "topologies/names.h"

namespace bulkhead::sessions {
namespace {

constexpr const char* kFallbackFile = "fallback";

}  // namespace

bool Placement::CanFallBack(const topologies::Agent& agent) const {
  return choice_ + 1 < topologies::KindsOf(agent).size();
}

std::string Placement::FallBack(const topologies::Agent& agent, const std::string& kind,
                                const std::string& refusal) {
  why_ += Format("{}{} is down: {}", why_.empty() ? "" : "; ", kind, refusal);
  return topologies::KindsOf(agent).at(++choice_);
}

void Placement::Save(const std::filesystem::path& life_folder) const {
  if (why_.empty()) return;
  const Result<void> saved = ReplaceFile(life_folder / kFallbackFile, why_, /*sync=*/false);
  if (!saved) LogError(saved.error().message);
}

void Placement::Load(const std::filesystem::path& life_folder) {
  if (Result<std::string> why = ReadFile(life_folder / kFallbackFile, kMiB)) why_ = std::move(*why);
}

BoxTime::BoxTime(std::filesystem::path file) : file_(std::move(file)) {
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
