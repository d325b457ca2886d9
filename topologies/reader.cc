#include "topologies/reader.h"

#include <cstdlib>
#include <utility>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "topologies/document.h"
#include "topologies/draft.h"
#include "topologies/leaks.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

// How many times limits.topology a file may grow to, through each of aliases, `defaults` and
// params.
constexpr uint64_t kExpansion = 16;

Error TooLarge(const fs::path& path, const Limits& limits) {
  return Fail(Code::kTooLarge,
              "{}: a topology holds {}; move scripts into `files`, or raise limits.topology in "
              "the config file",
              Printable(path.native()), FormatSize(limits.topology));
}

void ReadAgents(const Fields& top, const Limits& limits, Problems& problems, Draft& draft) {
  const std::vector<Member> members = top["agents"].Members();
  Fields defaults = AgentFields(top["defaults"]);
  const Fields none = AgentFields(Value(nullptr, "", problems));

  // A default must be right even where every agent overrides it.
  Draft unused{draft.source, draft.params};
  ReadAgent(Value(nullptr, "", problems), none, defaults, unused);

  const uint64_t max_weight = kExpansion * limits.topology;
  if (top["defaults"] && top["defaults"].node()->weight * members.size() > max_weight) {
    top["defaults"].Report(Format("copied to {} agents, they take more than {} (limits.topology)",
                                  members.size(), FormatSize(max_weight)));
    defaults = none;
  }
  for (const auto& [name, options] : members) {
    ReadAgent(name, AgentFields(options), defaults, draft);
  }
}

void ReadQueues(const Value& section, Draft& draft) {
  for (const auto& [name, options] : section.Members()) {
    draft.positions[{Part::kQueue, draft.topology.queues.size()}] = name.position();
    const Fields fields = options.Map({"attempts", "backoff", "lease"});
    Queue& queue = draft.topology.queues.emplace_back();
    queue.name = name.node()->text;
    queue.attempts = fields["attempts"].Count(1, kMostAttempts).value_or(queue.attempts);
    queue.backoff = fields["backoff"].Time(Duration(0)).value_or(queue.backoff);
    queue.lease = fields["lease"].Time();
  }
}

std::vector<std::string> ReadNames(const Value& section, Part part, Draft& draft) {
  std::vector<std::string> names;
  for (const auto& [name, options] : section.Members()) {
    draft.positions[{part, names.size()}] = name.position();
    options.Map({});
    names.push_back(name.node()->text);
  }
  return names;
}

void ReadTop(const Fields& top, const Limits& limits, Problems& problems, Draft& draft) {
  draft.positions = {{{Part::kName}, top["name"].position()},
                     {{Part::kLead}, top["lead"].position()},
                     {{Part::kAgents}, top["agents"].position()}};
  Topology& topology = draft.topology;
  topology.name = top["name"].Text("a name").value_or(MakeName(draft.source.path.stem().native()));
  topology.lead = top["lead"].Text("the name of one agent");
  topology.durability =
      top["durability"].Choice<Durability>(kDurabilityNames).value_or(topology.durability);
  topology.timeout = top["timeout"].Time();
  topology.budget = ReadBudget(top["budget"], Value(nullptr, "", problems));
  ReadAgents(top, limits, problems, draft);
  ReadQueues(top["queues"], draft);
  topology.topics = ReadNames(top["topics"], Part::kTopic, draft);
  topology.boards = ReadNames(top["boards"], Part::kBoard, draft);
  for (const Member& member : top["services"].Members()) ReadService(member, draft);
  for (const Member& member : top["templates"].Members()) ReadTemplate(member, draft);
  ResolveHostBases(topology);
  ReadLinks(top["links"], problems, draft);
  topology.default_chain = DefaultChain(topology, top["budget"]);
}

Result<void> RefuseLeaks(Draft& draft) {
  const std::vector<Leak> leaks = FindLeaks(draft.topology);
  if (leaks.empty()) return {};
  std::string text;
  for (size_t i = 0; i < std::min(leaks.size(), kMostExplained); ++i) {
    Problems one;
    one.Report(draft.positions[leaks[i].place],
               "leak: {} gets private data and untrusted text, and has a way out", leaks[i].name);
    text += Format("{}\n{}\n", one.ToError(draft.source.path).message, Explain(leaks[i]));
  }
  if (leaks.size() > kMostExplained) text += Format("There are {} leaks in all.\n", leaks.size());
  return Error{Code::kInvalid, text +
                                   "A service that may see private data takes `labels: "
                                   "[trusted]`, and `accept_risk: REASON` waives one link."};
}

Result<Topology> ReadAndCheck(const Source& source, const Limits& limits, bool check_host) {
  if (source.text.size() > limits.topology) return TooLarge(source.path, limits);
  Problems problems;
  const NodePtr node =
      ParseDocument(source.text, source.path, kExpansion * limits.topology, problems);
  if (!node) return problems.ToError(source.path);
  const Value root(node.get(), "", problems);
  if (!root.Is(Node::Kind::kMap)) {
    root.Expected("a topology, such as agents: {greeter: {run: echo hello}}");
    return problems.ToError(source.path);
  }

  const Fields top =
      root.Map({"name", "lead", "durability", "timeout", "budget", "params", "defaults", "agents",
                "templates", "queues", "topics", "boards", "services", "links"});
  Params params(top["params"], source.params, kExpansion * limits.topology);
  Draft draft{source, params};
  ReadTop(top, limits, problems, draft);
  const auto report = [&](const std::vector<Flaw>& flaws) {
    for (const Flaw& flaw : flaws) problems.Add(draft.positions[flaw.place], flaw.message);
  };
  report(Check(draft.topology, limits));
  if (check_host) report(CheckHost(draft.topology));
  if (check_host && source.catalog != nullptr) report(CheckProviders(draft, *source.catalog));
  if (check_host && problems.empty()) report(CheckLengths(draft.topology));
  if (!problems.empty()) return problems.ToError(source.path);
  RemoveRepeatedLinks(draft.topology);
  if (check_host) BH_TRY(RefuseLeaks(draft));
  return std::move(draft.topology);
}

}  // namespace

Result<Source> LoadSource(const fs::path& path, const Limits& limits) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    return Fail(Code::kInvalid, "{} is a folder; name a topology file", Printable(path.native()));
  }
  Result<std::string> text = ReadFile(path, limits.topology);
  if (!text && text.error().code == Code::kTooLarge) return TooLarge(path, limits);
  if (!text) return Error{Code::kInvalid, text.error().message};
  return SourceAt(path, std::move(*text));
}

Result<Source> SourceAt(const fs::path& path, std::string text) {
  // The folder is resolved now, so that ".." in the file means the same without the disk.
  std::error_code error;
  const fs::path folder = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  if (error) return SystemError(error.value(), "cannot resolve " + Printable(path.native()));
  const char* home = std::getenv("HOME");
  return Source{std::move(text), folder / path.filename(), home != nullptr ? home : ""};
}

Result<Topology> Read(const Source& source, const Limits& limits) {
  return ReadAndCheck(source, limits, /*check_host=*/false);
}

Result<Topology> ReadAndCheckHost(const Source& source, const Limits& limits) {
  return ReadAndCheck(source, limits, /*check_host=*/true);
}

}  // namespace bulkhead::topologies
