#pragma once

// The options that the benchmarks have in common, and the sandboxes that those choose.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/cli/command.h"
#include "base/cli/output.h"
#include "base/path.h"
#include "broker/home/config.h"
#include "protocol/control/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {

cli::Parameter DurabilityParameter();
cli::Parameter JsonParameter();

Result<std::string> DurabilityOf(const cli::Arguments& arguments);
// The value of a numeric option.
Result<uint64_t> NumberOf(const cli::Arguments& arguments, std::string_view option, uint64_t usual,
                          uint64_t least, uint64_t most);
// The value of --size.
Result<uint64_t> SizeOf(const cli::Arguments& arguments, const char* usual);

// A report has BH_FIELDS, `machine` and ToString().
template <class Report>
Result<void> PrintReport(const cli::Arguments& arguments, const Report& report) {
  if (arguments.Has("--json")) return cli::PrintLine(cli::ToJson(report));
  return cli::PrintLine(report.ToString() + "\n" + report.machine.ToString());
}

// Where a benchmark's agents run.
struct SandboxSetup {
  static SandboxSetup Of(const cli::Arguments& arguments);
  static cli::Parameter SandboxParameter();
  static cli::Parameter TemplateParameter();

  std::optional<std::string> sandbox;
  std::optional<std::string> base;  // The agents' `template`.
};

// Returns the call that starts `topology` in those sandboxes, with this program as each agent's
// ./bulkhead-bench. A kind that needs a template, and is given none, gets a root in `scratch` with
// this program's libraries. `config` has the user's options for each kind.
Result<control::Up> UpCallFor(std::string_view topology, const SandboxSetup& setup,
                              const Config& config, const fs::path& scratch);

}  // namespace bulkhead::bench
