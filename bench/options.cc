#include "bench/options.h"

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::bench {

cli::Parameter DurabilityParameter() {
  return cli::Parameter::Option("--durability", "KIND", "process (the default here) or disk");
}

cli::Parameter JsonParameter() { return cli::Parameter::Flag("--json", "Print one JSON object"); }

Result<std::string> DurabilityOf(const cli::Arguments& arguments) {
  std::string kind = arguments.Find("--durability").value_or("process");
  if (kind == "process" || kind == "disk") return kind;
  return Fail(Code::kInvalid, "--durability is process or disk, not '{}'", Excerpt(kind));
}

Result<uint64_t> CountOf(const cli::Arguments& arguments, uint64_t usual, uint64_t most) {
  BH_ASSIGN(const std::optional<uint64_t> given, arguments.FindNumber("--count"));
  const uint64_t count = given.value_or(usual);
  if (count < 1 || count > most) return Fail(Code::kInvalid, "--count is from 1 to {}", most);
  return count;
}

Result<uint64_t> SizeOf(const cli::Arguments& arguments, const char* usual) {
  const Result<uint64_t> size = ParseSize(arguments.Find("--size").value_or(usual));
  if (size && *size >= 128 * kKiB && *size <= 8 * kGiB) return *size;
  return Error{Code::kInvalid, "--size is from 128KiB to 8GiB"};
}

}  // namespace bulkhead::bench
