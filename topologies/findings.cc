#include "topologies/findings.h"

#include "base/text.h"
#include "topologies/names.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {
namespace {

// One flaw in `defaults` comes back with every agent, and must not crowd out the others.
constexpr size_t kMostFlaws = 100'000;

}  // namespace

bool Findings::full() const {
  return messages_.size() >= kMostProblems || flaws_.size() >= kMostFlaws;
}

void Findings::Add(TopologyLocation place, std::string message) {
  if (full()) return;
  messages_.insert(message);
  flaws_.push_back({place, std::move(message)});
}

void Findings::ReportUnknown(TopologyLocation place, std::string_view noun, const std::string& name,
                             const std::vector<std::string>& choices, std::string_view others) {
  if (full()) return;
  const auto [unknown, added] = unknown_.try_emplace({std::string(noun), name});
  if (added) {
    unknown->second = Format(
        "unknown {} \"{}\"{}; {}{}", noun, Excerpt(name), DidYouMean(name, choices),
        choices.empty() ? "none is declared" : "the choices are: " + ListSome(choices), others);
  }
  Add(place, unknown->second);
}

void Findings::CheckVariable(TopologyLocation place, std::string_view key,
                             const std::string& name) {
  if (!IsVariableName(name)) {
    Report(place,
           "{}: \"{}\" is not a variable name; use letters, digits and _, and no digit first", key,
           Excerpt(name));
  } else if (name.starts_with("AGENTLINK_")) {
    Report(place, "{}: {} cannot be set, as names that start with AGENTLINK_ are Bulkhead's", key,
           Excerpt(name));
  }
}

bool Findings::CheckSecret(TopologyLocation place, std::string_view key, const std::string& name) {
  if (IsVariableName(name)) return true;
  Report(place,
         "{}: expected a secret's name, such as API_KEY, of letters, digits and _; its value is "
         "given when the session starts",
         key);
  return false;
}

}  // namespace bulkhead::topologies
