#pragma once

// The options that the benchmarks have in common.

#include <cstdint>
#include <string>

#include "base/cli/command.h"
#include "base/cli/output.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {

cli::Parameter DurabilityParameter();
cli::Parameter JsonParameter();

Result<std::string> DurabilityOf(const cli::Arguments& arguments);
// The value of --count, which must be from 1 to `most`.
Result<uint64_t> CountOf(const cli::Arguments& arguments, uint64_t usual, uint64_t most);
// The value of --size.
Result<uint64_t> SizeOf(const cli::Arguments& arguments, const char* usual);

// A report has BH_FIELDS, `machine` and ToString().
template <class Report>
Result<void> PrintReport(const cli::Arguments& arguments, const Report& report) {
  if (arguments.Has("--json")) return cli::PrintLine(cli::ToJson(report));
  return cli::PrintLine(report.ToString() + "\n" + report.machine.ToString());
}

}  // namespace bulkhead::bench
