#include "base/cli/output.h"
#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/home/home.h"
#include "broker/sandboxes/imports/tools.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/topology_file.h"
#include "protocol/wire/json.h"
#include "topologies/checks.h"
#include "topologies/cycles.h"
#include "topologies/flows.h"
#include "topologies/model.h"
#include "topologies/names.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::cli {
namespace {

using ToolsByAgent = std::map<std::string, imports::Tools>;

struct JsonTools {
  std::vector<imports::Install> installs;
  std::vector<std::string> masked;

  BH_FIELDS(installs, masked)
};

struct JsonLink {
  std::string from;
  std::string to;
  bool replies = true;
  bool artifacts = true;
  std::optional<uint64_t> max_size;
  std::vector<uint32_t> ports;
  std::optional<bool> approve;
  std::optional<std::string> accept_risk;

  BH_FIELDS(from, to, replies, artifacts, max_size, ports, approve, accept_risk)
};

struct JsonFlows {
  std::string name;
  std::optional<std::string> lead;
  std::vector<std::string> agents;
  std::vector<std::string> queues;
  std::vector<std::string> topics;
  std::vector<std::string> boards;
  std::vector<std::string> services;
  std::vector<std::string> templates;
  std::vector<JsonLink> links;
  std::vector<std::string> secrets;
  std::map<std::string, JsonTools> tools;

  BH_FIELDS(name, lead, agents, queues, topics, boards, services, templates, links, secrets, tools)
};

template <class T>
std::vector<std::string> NamesOf(const std::vector<T>& declared) {
  std::vector<std::string> names;
  names.reserve(declared.size());
  for (const T& one : declared) names.push_back(one.name);
  return names;
}

std::string FlowsAsJson(const topologies::Topology& topology, const ToolsByAgent& tools) {
  const std::set<std::string> secrets = topologies::SecretsNeeded(topology);
  JsonFlows flows{.name = topology.name,
                  .lead = topology.lead,
                  .agents = NamesOf(topology.agents),
                  .queues = NamesOf(topology.queues),
                  .topics = topology.topics,
                  .boards = topology.boards,
                  .services = NamesOf(topology.services),
                  .templates = NamesOf(topology.templates),
                  .secrets = {secrets.begin(), secrets.end()}};
  for (const topologies::Link& link : topology.links) {
    flows.links.push_back({link.from,
                           link.to,
                           link.replies,
                           link.artifacts,
                           link.max_size,
                           {link.ports.begin(), link.ports.end()},
                           link.approve ? std::optional(true) : std::nullopt,
                           link.accept_risk});
  }
  for (const auto& [agent, found] : tools) flows.tools[agent] = {found.installs, found.masked};
  return ToJson(flows) + '\n';
}

std::string FlowsAsText(const topologies::Topology& topology, const ToolsByAgent& tools) {
  topologies::ToolNotes notes;
  for (const auto& [agent, found] : tools) {
    for (const auto& [tool, kind, exposes] : found.installs) {
      if (exposes.empty()) notes[agent].push_back(Format("{} is in /usr, for `tools`", tool));
      for (const std::string& path : exposes) {
        notes[agent].push_back(Format("{} read-only, for the tool {} ({})", path, tool, kind));
      }
    }
    std::map<std::string, std::vector<std::string>> masked;  // By folder.
    for (const std::string& file : found.masked) {
      const fs::path path = file;
      masked[path.parent_path()].push_back(path.filename());
    }
    for (const auto& [folder, names] : masked) {
      notes[agent].push_back(
          Format("{}/ has {} emptied, in case of credentials", folder, Join(names)));
    }
  }
  return topologies::ListFlows(topology, notes);
}

Result<ToolsByAgent> FindAllTools(const TopologyFile& file) {
  const auto surroundings = imports::Surroundings::OfThisProcess(file.source.path.parent_path());
  ToolsByAgent tools;
  for (const topologies::Agent& agent : file.topology.agents) {
    if (agent.tools.empty()) continue;
    Result<imports::Tools> found = imports::FindTools(agent.tools, surroundings);
    if (!found) return Fail(Code::kInvalid, "{}: {}", agent.name, found.error().message);
    tools[agent.name] = std::move(*found);
  }
  return tools;
}

// Reports what `run` would refuse even though the file is valid.
Result<void> CheckAllFit(const topologies::Topology& topology, const ToolsByAgent& tools) {
  const Result<fs::path> located = Home::Locate();
  const fs::path state = located ? *located : fs::path();
  std::vector<std::string> problems;
  for (const topologies::Agent& agent : topology.agents) {
    if (const Result<void> fit = topologies::CheckFit(agent, state); !fit) {
      problems.push_back(fit.error().message);
    }
    const auto found = tools.find(agent.name);
    if (found == tools.end() || agent.sandbox == topologies::SandboxKind::kLocal) continue;
    for (const std::string& path : found->second.mounts) {
      if (const Result<void> fit = topologies::CheckToolPath(path, state); !fit) {
        problems.push_back(Format("{}: {}", agent.name, fit.error().message));
      }
    }
  }
  return problems.empty() ? Result<void>() : Error{Code::kInvalid, Join(problems, "\n")};
}

Result<int> Check(const Arguments& arguments) {
  std::optional<std::string> graph = arguments.Find("--graph");
  if (graph) graph = topologies::LowerCase(*graph);
  const bool json = arguments.Has("--json");
  if (graph && json) return Error{Code::kInvalid, "give --graph or --json, not both"};
  if (graph && graph != "mermaid" && graph != "dot") {
    return Fail(Code::kInvalid, "--graph is mermaid or dot, not \"{}\"", Excerpt(*graph));
  }
  BH_ASSIGN(const TopologyFile file, TopologyFile::Load(arguments));
  BH_ASSIGN(const ToolsByAgent tools, FindAllTools(file));
  const topologies::Topology& topology = file.topology;
  BH_TRY(CheckAllFit(topology, tools));
  for (const std::string& warning : topologies::Warnings(topology)) Note("warning: " + warning);
  for (const std::string& cycle : topologies::CycleWarnings(topology)) Note("warning: " + cycle);
  if (graph)
    return ZeroOrError(Print(graph == "dot" ? DotGraph(topology) : MermaidGraph(topology)));
  return ZeroOrError(Print(json ? FlowsAsJson(topology, tools) : FlowsAsText(topology, tools)));
}

}  // namespace

Command CheckCommand() {
  return {
      .name = "check",
      .summary = "Validate a topology and list its flows",
      .details =
          "Reports every problem at once, and starts nothing. It also lists the hosts that each "
          "agent reaches, the secrets that a session needs, and what of this host is exposed. It "
          "fails if labels show a leak, and warns of cycles that have no budget.",
      .example =
          "bulkhead check team.yaml\n"
          "bulkhead check team.yaml --graph dot | dot -Tsvg > team.svg",
      .parameters = {Parameter::Positional("FILE", "The topology"), ParamParameter(),
                     SandboxParameter(),
                     Parameter::Option("--graph", "FORM", "Print a graph: mermaid or dot"),
                     Parameter::Flag("--json", "Print the names and links as JSON")},
      .run = Check};
}

}  // namespace bulkhead::cli
