// bulkhead-broker, which `bulkhead serve` and the keeper run. It is a program of its own so that
// no other command pays for loading RocksDB.

#include <mimalloc.h>

#include <cstdio>
#include <string_view>

#include "base/format.h"
#include "base/version.h"
#include "broker/control/serve.h"

namespace {

// By default the allocator gives memory back within milliseconds. The pieces of an artifact then
// spend longer in page faults than in being hashed.
void KeepFreedMemoryAWhile() {
  [[maybe_unused]] constexpr int kMilliseconds = 1000;
#if MI_MALLOC_VERSION >= 212
  mi_option_set(mi_option_purge_delay, kMilliseconds);
#elif MI_MALLOC_VERSION >= 209
  mi_option_set(mi_option_decommit_delay, kMilliseconds);
#endif
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--version") {
    std::puts(bulkhead::Format("bulkhead-broker {}", bulkhead::Version()).c_str());
    return 0;
  }
  const bool on_demand = argc == 2 && std::string_view(argv[1]) == "--on-demand";
  std::optional<bulkhead::LogFormat> log_format;
  if (argc == 3 && std::string_view(argv[1]) == "--log-format") {
    if (std::string_view(argv[2]) == "json") log_format = bulkhead::LogFormat::kJson;
    if (std::string_view(argv[2]) == "text") log_format = bulkhead::LogFormat::kText;
  }
  if (argc > 1 && !on_demand && !log_format) {
    std::fputs("bulkhead-broker is started by other commands; run `bulkhead serve`\n", stderr);
    return 2;
  }
  KeepFreedMemoryAWhile();
  return bulkhead::control::Serve(on_demand, nullptr, log_format);
}
