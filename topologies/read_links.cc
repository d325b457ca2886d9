// Reads the section `links`.

#include <limits>
#include <set>
#include <utility>

#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

struct LinkEndpoint {
  std::string name;
  SourceLocation position;
};

void AddLink(Link link, const LinkEndpoint& from, const LinkEndpoint& to, Draft& draft) {
  const size_t index = draft.topology.links.size();
  draft.positions[{TopologyLocation::Part::kLinkFrom, index}] = from.position;
  draft.positions[{TopologyLocation::Part::kLinkTo, index}] = to.position;
  link.from = from.name;
  link.to = to.name;
  draft.topology.links.push_back(std::move(link));
}

// Text that was pasted from a web page has no-break spaces.
std::string_view Trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\xc2\xa0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

// Reads a chain such as "a -> b <-> c". Arrows are found by their heads, since a name may end in
// '-'.
void ReadChain(const Value& value, Problems& problems, Draft& draft) {
  constexpr std::string_view kExpected = "names joined by -> or <->, as in a -> b";
  if (!value.Text(kExpected)) return;
  const Node& node = *value.node();
  if (node.text.find("->") == std::string::npos) return value.Expected(kExpected);

  SourceLocation cursor = node.verbatim.value_or(node.position);
  std::optional<LinkEndpoint> previous;
  bool both_ways = false;
  for (std::string_view rest = node.text;;) {
    const size_t arrow = rest.find("->");
    std::string_view piece = rest.substr(0, arrow);
    const bool next_both_ways = arrow != std::string_view::npos && piece.ends_with('<');
    if (next_both_ways) piece.remove_suffix(1);
    const std::string_view name = Trim(piece);
    const LinkEndpoint end{
        std::string(name),
        node.verbatim ? cursor.After(rest.substr(0, name.data() - rest.data())) : cursor};
    if (name.empty() || name.find_first_of(" <>,") != std::string_view::npos) {
      problems.Report(end.position, "links: expected one name on each side of -> or <->, found {}",
                      name.empty() ? "nothing" : Format("\"{}\"", Excerpt(name)));
      previous.reset();
    } else {
      if (previous) AddLink({}, *previous, end, draft);
      if (previous && both_ways) AddLink({}, end, *previous, draft);
      previous = end;
    }
    if (arrow == std::string_view::npos) return;
    both_ways = next_both_ways;
    if (node.verbatim) cursor = cursor.After(rest.substr(0, arrow + 2));
    rest.remove_prefix(arrow + 2);
  }
}

// Reads `accept_risk`. A boolean is refused, so that `accept_risk: false` waives nothing.
std::optional<std::string> ReadReason(const Value& value) {
  constexpr std::string_view kExpected = "the reason why the risk is acceptable, in words";
  const std::optional<std::string> text = value.Text(kExpected);
  if (!text) return std::nullopt;
  std::string reason(Trim(*text));
  const std::set<std::string> no_reasons = {"", "true", "false", "yes", "no", "on", "off"};
  if (!no_reasons.contains(LowerCase(reason))) return reason;
  value.Expected(kExpected);
  return std::nullopt;
}

void ReadLongForm(const Value& value, Draft& draft) {
  const std::vector<MapEntry>& entries = value.node()->entries;
  if (!entries.empty() && entries[0].key->text.find("->") != std::string::npos) {
    return value.Report("a link with options is written {from: a, to: b, replies: false}");
  }
  const Fields fields = value.Map(
      {"from", "to", "replies", "artifacts", "max_size", "ports", "approve", "accept_risk"});
  Link link;
  link.replies = fields["replies"].Flag().value_or(link.replies);
  link.artifacts = fields["artifacts"].Flag().value_or(link.artifacts);
  link.max_size = fields["max_size"].Size(1, std::numeric_limits<uint64_t>::max());
  link.approve = fields["approve"].Flag().value_or(link.approve);
  link.accept_risk = ReadReason(fields["accept_risk"]);
  std::set<uint16_t> ports;
  for (const Value& item : fields["ports"].OneOrMore()) {
    if (const std::optional<uint64_t> port = item.Count(1, UINT16_MAX)) ports.insert(*port);
  }
  link.ports = {ports.begin(), ports.end()};
  const std::optional<std::string> from = fields.Required("from").Text("one name");
  const std::optional<std::string> to = fields.Required("to").Text("one name");
  if (!from || !to) return;
  AddLink(std::move(link), {*from, fields.Required("from").position()},
          {*to, fields.Required("to").position()}, draft);
}

}  // namespace

void ReadLinks(const Value& list, Problems& problems, Draft& draft) {
  std::set<const Node*> seen;  // An alias adds nothing, and may stand for a very long chain.
  for (const Value& item : list.List("a list, such as [a -> b]")) {
    if (!seen.insert(item.node()).second) continue;
    if (item.Is(Node::Kind::kMap)) {
      ReadLongForm(item, draft);
    } else {
      ReadChain(item, problems, draft);
    }
  }
}

}  // namespace bulkhead::topologies
