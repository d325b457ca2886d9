// The commands `put` and `get`.

#include "agentlink/cli/content.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;

Result<int> Put(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const wire::Attachment stored,
            artifact::Put(*channel, arguments.Text("PATH"), TrimmingOf(arguments)));
  return ZeroOrError(PrintLine(arguments.Has("--json") ? ToJson(stored) : stored.ref));
}

Result<int> Get(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  return ZeroOrError(artifact::Get(*channel, arguments.Text("REF"), arguments.Text("DEST"),
                                   GetOptionsOf(arguments)));
}

}  // namespace

std::vector<Command> ArtifactCommands(const CommandCaller& caller) {
  return {
      caller.Define(
          {.name = "put",
           .summary = "Store a file or folder, and print its ref",
           .details = "That shares it with nobody. To share it, give the ref to --attach.",
           .example = "src --exclude '*.o'",
           .parameters = WithTrimming({P::Positional("PATH", "The file or folder"),
                                       P::Flag("--json", "Print its name, ref, size and kind")})},
          Put),
      caller.Define({.name = "get",
                     .summary = "Fetch an artifact that you stored or were sent",
                     .example = "\"$ref\" src",
                     .parameters = {P::Positional("REF", "sha256: and 64 hex digits"),
                                    P::Positional("DEST", "The file or folder to make"),
                                    UnsafeSymlinksParameter()}},
                    Get),
  };
}

}  // namespace bulkhead::cli
