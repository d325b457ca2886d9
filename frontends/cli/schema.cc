#include "base/cli/output.h"
#include "frontends/cli/commands.h"

namespace bulkhead::cli {
namespace {

constexpr std::string_view kTopologySchema =
#include "schema.inc"
    ;

Result<int> PrintSchema(const Arguments& /*arguments*/) {
  return ZeroOrError(Print(kTopologySchema));
}

}  // namespace

Command SchemaCommand() {
  return {.name = "schema",
          .summary = "Print a JSON Schema of topology files, for editors",
          .details = "It has every key, with a description. `check` also checks names and paths.",
          .example = "bulkhead schema > topology.schema.json",
          .run = PrintSchema};
}

}  // namespace bulkhead::cli
