#include "topologies/reader.h"

#include <cstdlib>
#include <utility>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "topologies/document.h"
#include "topologies/draft.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using Part = Place::Part;

// How many times limits.topology a file may grow to, through aliases and again through `defaults`.
constexpr uint64_t kExpansion = 16;

Error TooLarge(const fs::path& path, const Limits& limits) {
  return Fail(Code::kTooLarge,
              "{}: a topology holds {}; move scripts into `files`, or raise limits.topology in "
              "the config file",
              Printable(path.native()), FormatSize(limits.topology));
}

struct Member {
  Value name;
  Value options;
};

// A section is a list of names, or a map from names to options.
std::vector<Member> ReadSection(const Value& section, Problems& problems) {
  constexpr std::string_view kExpected = "a list of names, or a map from names to options";
  std::vector<Member> members;
  if (section.Is(Node::Kind::kList)) {
    for (const Value& name : section.List(kExpected)) {
      if (name.Text("a name (for options, write the section as a map, without dashes)")) {
        members.push_back({name, Value(nullptr, "", problems)});
      }
    }
  } else {
    for (const auto& [name, options] : section.Entries(kExpected)) {
      if (name.Text("a name")) members.push_back({name, options});
    }
  }
  return members;
}

void ReadAgents(const Fields& top, const Source& source, const Limits& limits, Problems& problems,
                Draft& draft) {
  const std::vector<Member> members = ReadSection(top["agents"], problems);
  Fields defaults = AgentFields(top["defaults"]);
  const Fields none = AgentFields(Value(nullptr, "", problems));

  // A default must be right even where every agent overrides it.
  Draft unused;
  ReadAgent(Value(nullptr, "", problems), none, defaults, source, unused);

  const uint64_t max_weight = kExpansion * limits.topology;
  if (top["defaults"] && top["defaults"].node()->weight * members.size() > max_weight) {
    top["defaults"].Report(Format("copied to {} agents, they take more than {} (limits.topology)",
                                  members.size(), FormatSize(max_weight)));
    defaults = none;
  }
  for (const auto& [name, options] : members) {
    ReadAgent(name, AgentFields(options), defaults, source, draft);
  }
}

void ReadQueues(const Value& section, Problems& problems, Draft& draft) {
  for (const auto& [name, options] : ReadSection(section, problems)) {
    draft.positions[{Part::kQueue, draft.topology.queues.size()}] = name.position();
    const Fields fields = options.Map({"attempts", "backoff", "lease"});
    Queue& queue = draft.topology.queues.emplace_back();
    queue.name = name.node()->text;
    queue.attempts = fields["attempts"].Count(1, kMostAttempts).value_or(queue.attempts);
    queue.backoff = fields["backoff"].Time(Duration(0)).value_or(queue.backoff);
    queue.lease = fields["lease"].Time();
  }
}

std::vector<std::string> ReadNames(const Value& section, Part part, Problems& problems,
                                   Draft& draft) {
  std::vector<std::string> names;
  for (const auto& [name, options] : ReadSection(section, problems)) {
    draft.positions[{part, names.size()}] = name.position();
    options.Map({});
    names.push_back(name.node()->text);
  }
  return names;
}

Draft ReadDraft(const Value& root, const Source& source, const Limits& limits, Problems& problems) {
  const Fields top = root.Map({"name", "lead", "durability", "timeout", "defaults", "agents",
                               "queues", "topics", "boards", "links"},
                              {"params", "templates", "services", "budget"});
  Draft draft;
  draft.positions = {{{Part::kName}, top["name"].position()},
                     {{Part::kLead}, top["lead"].position()},
                     {{Part::kAgents}, top["agents"].position()}};
  Topology& topology = draft.topology;
  topology.name = top["name"].Text("a name").value_or(MakeName(source.path.stem().native()));
  topology.lead = top["lead"].Text("the name of one agent");
  topology.durability =
      top["durability"].Choice<Durability>(kDurabilityNames).value_or(topology.durability);
  topology.timeout = top["timeout"].Time();
  ReadAgents(top, source, limits, problems, draft);
  ReadQueues(top["queues"], problems, draft);
  topology.topics = ReadNames(top["topics"], Part::kTopic, problems, draft);
  topology.boards = ReadNames(top["boards"], Part::kBoard, problems, draft);
  ReadLinks(top["links"], problems, draft);
  return draft;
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

  Draft draft = ReadDraft(root, source, limits, problems);
  const auto report = [&](const std::vector<Flaw>& flaws) {
    for (const Flaw& flaw : flaws) problems.Add(draft.positions[flaw.place], flaw.message);
  };
  report(Check(draft.topology, limits));
  if (check_host) report(CheckHost(draft.topology));
  if (!problems.empty()) return problems.ToError(source.path);
  RemoveRepeatedLinks(draft.topology);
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

  // The folder is resolved now, so that ".." in the file means the same without the disk.
  const fs::path folder = fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  if (error) return SystemError(error.value(), "cannot resolve " + Printable(path.native()));
  const char* home = std::getenv("HOME");
  return Source{std::move(*text), folder / path.filename(), home != nullptr ? home : ""};
}

Result<Topology> Read(const Source& source, const Limits& limits) {
  return ReadAndCheck(source, limits, /*check_host=*/false);
}

Result<Topology> ReadAndCheckHost(const Source& source, const Limits& limits) {
  return ReadAndCheck(source, limits, /*check_host=*/true);
}

}  // namespace bulkhead::topologies
