#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "frontends/cli/trace_formats.h"
#include "protocol/control/events.h"
#include "protocol/wire/codec.h"

namespace bulkhead::cli {
namespace {

TEST(Otlp, SplitsALongTraceIntoRequestsThatEachStandAlone) {
  constexpr size_t kLongestLine = 4000;
  constexpr uint64_t kMessages = 40;
  const auto format = OtlpFormat("team", kLongestLine);
  for (uint64_t id = 1; id <= kMessages; ++id) {
    const core::Sent sent{.id = {id}, .from = "a", .to = id % 2 == 0 ? "even" : "odd"};
    ASSERT_TRUE(format->Add(wire::Encode(core::EventHeader{core::Sent::kEvent}, sent)));
  }
  std::multiset<std::string> spans;
  std::istringstream lines(format->Finish());
  for (std::string line; std::getline(lines, line);) {
    EXPECT_LT(line.size(), kLongestLine);
    const auto request = nlohmann::json::parse(line);
    for (const auto& part : request["resourceSpans"]) {
      const std::string service = part["resource"]["attributes"][0]["value"]["stringValue"];
      for (const auto& span : part["scopeSpans"][0]["spans"]) {
        EXPECT_EQ(span["name"], "a -> " + service);
        spans.insert(span["spanId"].get<std::string>());
      }
    }
  }
  EXPECT_EQ(spans.size(), kMessages);
  EXPECT_EQ(std::set(spans.begin(), spans.end()).size(), kMessages);
}

}  // namespace
}  // namespace bulkhead::cli
