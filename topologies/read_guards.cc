// Reads the keys `budget` and `labels`.

#include <algorithm>
#include <array>
#include <span>

#include "topologies/draft.h"
#include "topologies/model.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

// Every JSON reader holds a number of this size exactly.
constexpr uint64_t kLargestBudget = 1'000'000'000'000'000;
// Agents that call a service may pay for every message, so a loop among them must end.
constexpr uint64_t kChainWithServices = 1000;

bool SaysNone(const Value& value) {
  return value.Is(Node::Kind::kScalar) && LowerCase(value.node()->text) == "none";
}

std::optional<uint64_t> ReadChain(const Value& value) {
  constexpr std::string_view kExpected = "a whole number from 1, or none";
  const std::optional<std::string> text = value.Text(kExpected);
  if (!text || SaysNone(value)) return std::nullopt;
  const Result<uint64_t> count = ParseCount(*text, 1, kLargestBudget);
  if (count) return *count;
  value.Report(count.error().message + "; `none` is no limit");
  return std::nullopt;
}

enum class LabelName { kPrivate, kUntrusted, kTrusted };
constexpr std::array<std::string_view, 3> kLabelNames = {"private", "untrusted", "trusted"};

Labels ReadLabels(const Value& list, std::span<const std::string_view> names) {
  Labels labels;
  for (const Value& item : list.OneOrMore()) {
    const std::optional<LabelName> name = item.Choice<LabelName>(names);
    labels.is_private |= name == LabelName::kPrivate;
    labels.untrusted |= name == LabelName::kUntrusted;
    labels.trusted |= name == LabelName::kTrusted;
  }
  if (labels.trusted && labels.untrusted) list.Report("keep one of trusted and untrusted");
  return labels;
}

}  // namespace

Budget ReadBudget(const Value& own, const Value& defaults) {
  const std::vector<std::string_view> keys = {"messages", "chain", "cpu", "tokens"};
  const Fields fields = own.Map(keys).Over(defaults.Map(keys));
  return {.messages = fields["messages"].Count(1, kLargestBudget),
          .chain = ReadChain(fields["chain"]),
          .cpu = fields["cpu"].Time(),
          .tokens = fields["tokens"].Count(1, kLargestBudget)};
}

std::optional<uint64_t> DefaultChain(const Topology& topology, const Value& budget) {
  const auto to_service = [&](const Link& link) {
    return FindService(topology, link.to) != nullptr;
  };
  if (budget.Find("chain") || std::ranges::none_of(topology.links, to_service)) return std::nullopt;
  uint64_t chain = kChainWithServices;
  for (const Agent& agent : topology.agents)
    chain = std::max(chain, agent.budget.chain.value_or(0));
  return chain;
}

Labels ReadAgentLabels(const Value& list) {
  return ReadLabels(list, std::span(kLabelNames).first(2));
}

Labels ReadServiceLabels(const Value& list) { return ReadLabels(list, kLabelNames); }

}  // namespace bulkhead::topologies
