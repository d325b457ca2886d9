#include "frontends/cli/commands.h"

#include <algorithm>

#include "base/cli/output.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/calls.h"
#include "protocol/control/volume_calls.h"

namespace bulkhead::cli {
namespace {

// The volumes of an agent or instance that hold unsaved work.
Result<std::vector<control::VolumeInfo>> UnsavedVolumes(agentlink::Channel& channel,
                                                        const std::string& agent) {
  BH_ASSIGN(auto listed, channel.Call(control::ListVolumes{}));
  std::erase_if(listed.volumes, [&](const control::VolumeInfo& volume) {
    const std::string instance = volume.name.substr(0, volume.name.find('@'));
    return !volume.unsaved || (instance != agent && !instance.starts_with(agent + '.'));
  });
  return std::move(listed.volumes);
}

Result<int> RestartAgent(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  const control::RestartAgent restart{arguments.Text("AGENT"), arguments.Has("--fresh")};
  std::vector<control::VolumeInfo> before;
  if (*restart.fresh) {
    BH_ASSIGN(before, UnsavedVolumes(*channel, restart.agent));
  }
  // The volume may be gone though the new life could not start.
  const auto restarted = channel->Call(restart);
  if (!before.empty()) {
    BH_ASSIGN(const auto after, UnsavedVolumes(*channel, restart.agent));
    for (const control::VolumeInfo& volume : before) {
      const bool remains = std::ranges::any_of(after, [&](const control::VolumeInfo& other) {
        return other.name == volume.name && other.unsaved == volume.unsaved;
      });
      if (!remains) Note(DescribeRemoval("the volume " + volume.name, *volume.unsaved));
    }
  }
  return ZeroOrError(restarted);
}

}  // namespace

Command RestartCommand() {
  return {
      .name = "restart",
      .summary = "Give one agent a new life",
      .details =
          "Kills the agent's sandbox and starts another, also for an agent that has exited. "
          "The other agents go on. What it held comes back at no cost of an attempt, and its "
          "files stay unless you give --fresh.",
      .example = "bulkhead restart review coder\nbulkhead restart review coder.1 --fresh",
      .parameters = {SessionParameter(), Parameter::Positional("AGENT", "An agent or one instance"),
                     Parameter::Flag("--fresh", "Delete its volume, and all its work in that")},
      .run = RestartAgent};
}

}  // namespace bulkhead::cli
