#include "agentlink/cli/json.h"
#include "agentlink/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/cli/commands.h"
#include "broker/cli/topology_file.h"
#include "topologies/flows.h"

namespace bulkhead::cli {
namespace {

struct JsonLink {
  std::string from;
  std::string to;
  bool replies = true;
  bool artifacts = true;
  std::optional<uint64_t> max_size;

  BH_FIELDS(from, to, replies, artifacts, max_size)
};

struct JsonFlows {
  std::string name;
  std::optional<std::string> lead;
  std::vector<std::string> agents;
  std::vector<std::string> queues;
  std::vector<std::string> topics;
  std::vector<std::string> boards;
  std::vector<JsonLink> links;

  BH_FIELDS(name, lead, agents, queues, topics, boards, links)
};

std::string FlowsAsJson(const topologies::Topology& topology) {
  JsonFlows flows{.name = topology.name,
                  .lead = topology.lead,
                  .topics = topology.topics,
                  .boards = topology.boards};
  for (const topologies::Agent& agent : topology.agents) flows.agents.push_back(agent.name);
  for (const topologies::Queue& queue : topology.queues) flows.queues.push_back(queue.name);
  for (const topologies::Link& link : topology.links) {
    flows.links.push_back({link.from, link.to, link.replies, link.artifacts, link.max_size});
  }
  return ToJson(flows) + '\n';
}

using Render = std::string (*)(const topologies::Topology&);

Result<Render> ChooseForm(const Arguments& arguments) {
  const std::optional<std::string> graph = arguments.Find("--graph");
  if (!graph) return arguments.Has("--json") ? FlowsAsJson : topologies::ListFlows;
  if (arguments.Has("--json")) return Error{Code::kInvalid, "give --graph or --json, not both"};
  if (graph == "mermaid") return topologies::MermaidGraph;
  if (graph == "dot") return topologies::DotGraph;
  return Fail(Code::kInvalid, "--graph is mermaid or dot, not \"{}\"", Excerpt(*graph));
}

Result<int> Check(const Arguments& arguments) {
  BH_ASSIGN(const Render render, ChooseForm(arguments));
  BH_ASSIGN(const TopologyFile file, TopologyFile::Load(arguments.Text("FILE")));
  BH_TRY(Print(render(file.topology)));
  return 0;
}

}  // namespace

Command CheckCommand() {
  return {.name = "check",
          .summary = "Validate a topology and list its flows",
          .details = "Reports every problem at once, and starts nothing.",
          .example =
              "bulkhead check team.yaml\n"
              "bulkhead check team.yaml --graph dot | dot -Tsvg > team.svg",
          .parameters = {Parameter::Positional("FILE", "The topology"),
                         Parameter::Option("--graph", "FORM", "Print a graph: mermaid or dot"),
                         Parameter::Flag("--json", "Print the names and links as JSON")},
          .run = Check};
}

}  // namespace bulkhead::cli
