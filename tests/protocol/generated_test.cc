#include <gtest/gtest.h>

#include <cstdlib>

namespace bulkhead {
namespace {

// The generator names the stale files on stderr.
TEST(GeneratedClients, MatchTheDeclarations) {
  constexpr const char* kCheck =
      "python3 '" BULKHEAD_GENERATOR "' --check '" BULKHEAD_DESCRIBER "'";
  EXPECT_EQ(std::system(kCheck), 0) << "run scripts/generate";  // NOLINT(*-command-processor)
}

}  // namespace
}  // namespace bulkhead
