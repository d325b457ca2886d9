#include <array>
#include <span>

#include "topologies/draft.h"

namespace bulkhead::topologies {
namespace {

// Exact in every JSON reader.
constexpr uint64_t kLargestBudget = 1'000'000'000'000'000;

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
          .chain = fields["chain"].Count(1, kLargestBudget),
          .cpu = fields["cpu"].Time(),
          .tokens = fields["tokens"].Count(1, kLargestBudget)};
}

Labels ReadAgentLabels(const Value& list) {
  return ReadLabels(list, std::span(kLabelNames).first(2));
}

Labels ReadServiceLabels(const Value& list) { return ReadLabels(list, kLabelNames); }

}  // namespace bulkhead::topologies
