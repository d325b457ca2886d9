#include "base/text.h"
#include "broker/core/policy.h"
#include "tests/fuzz/targets.h"
#include "topologies/checks.h"
#include "topologies/flows.h"
#include "topologies/leaks.h"
#include "topologies/reader.h"

namespace bulkhead::fuzz {

// The reader, and all that takes what it accepts on trust.
void Topology(std::string_view input) {
  const topologies::Source source{std::string(input), "/teams/team.yaml", "/home/user"};
  const Result<topologies::Topology> read = topologies::Read(source, {.agents = 200});
  if (!read) {
    const std::string& message = read.error().message;
    BH_CHECK(!message.empty() && IsUtf8(message) && message.find('\x1b') == std::string::npos);
    return;
  }
  BH_CHECK(!read->agents.empty() && !topologies::ListFlows(*read).empty());
  topologies::MermaidGraph(*read);
  topologies::Warnings(*read);
  for (const topologies::Leak& leak : topologies::FindLeaks(*read)) topologies::Explain(leak);
  const core::Policy policy(std::make_shared<const topologies::Topology>(*read));
  BH_CHECK(policy.FindAgent(read->agents.front().name) != nullptr);
}

}  // namespace bulkhead::fuzz
