// One program for all the targets, since linking takes longer than a short run. $FUZZ_TARGET
// chooses.

#include <cstdint>
#include <cstdlib>
#include <map>

#include "base/result.h"
#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace bulkhead::fuzz;
  static const auto kTarget = [] {
    const std::map<std::string_view, void (*)(std::string_view)> targets = {
        {"zmtp", Zmtp},         {"wire", Wire},
        {"manifest", Manifest}, {"stream_link", StreamLink},
        {"proxy", Proxy},       {"topology", Topology}};
    const char* name = std::getenv("FUZZ_TARGET");
    BH_CHECK(name != nullptr && targets.contains(name));
    return targets.at(name);
  }();
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
