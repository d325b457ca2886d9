#include <unistd.h>

#include "base/cli/output.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/volume_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

Result<int> ListOrRemoveVolumes(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  for (const std::string& name : arguments.List("--rm")) {
    BH_ASSIGN(const auto removed, channel->Call(control::RemoveVolume{name}));
    if (removed.unsaved) Note(DescribeRemoval(name, *removed.unsaved));
  }
  if (arguments.Has("--rm")) return 0;
  BH_ASSIGN(const auto listed, channel->Call(control::ListVolumes{}));
  if (arguments.Has("--json")) return ZeroOrError(PrintLine(ToJson(listed.volumes)));
  TextTable table({"VOLUME", "STATE", "SIZE", "MESSAGE", "UNSAVED"});
  for (const control::VolumeInfo& volume : listed.volumes) {
    table.Add({{volume.name},
               {std::string(NameOf(volume.state))},
               {volume.size ? SizeWord(*volume.size) : ""},
               {volume.message ? volume.message->ToString() : ""},
               {volume.unsaved.value_or(""), Tone::kWarning}});
  }
  return ZeroOrError(Print(table.Render(Style::For(STDOUT_FILENO))));
}

}  // namespace

Command VolumesCommand() {
  return {.name = "volumes",
          .summary = "List or remove a session's volumes",
          .details =
              "A volume's name stands for an agent in `shell`, `exec`, `cp` and `diff`. An agent "
              "whose volume is removed starts its next life on a new one.",
          .example = "bulkhead volumes review\nbulkhead volumes review --rm coder.auth@7",
          .parameters = {SessionParameter(),
                         Parameter::Option("--rm", "VOLUME", "Remove that volume").Repeated(),
                         Parameter::Flag("--json", "Print the list as JSON")},
          .run = ListOrRemoveVolumes};
}

}  // namespace bulkhead::cli
