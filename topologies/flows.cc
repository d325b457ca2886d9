#include "topologies/flows.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/endpoints.h"
#include "topologies/leaks.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

// What a kind of vertex is called, and how Mermaid and Graphviz draw it.
struct VertexStyle {
  std::string_view kind;
  std::string_view mermaid_open;
  std::string_view mermaid_close;
  std::string_view dot;
};

constexpr VertexStyle kAgentShape{"agent", "[", "]", "box"};
constexpr VertexStyle kQueueShape{"queue", "[[", "]]", "cds"};
constexpr VertexStyle kTopicShape{"topic", "{{", "}}", "hexagon"};
constexpr VertexStyle kBoardShape{"board", "[(", ")]", "cylinder"};
constexpr VertexStyle kServiceShape{"service", "[/", "/]", "parallelogram"};
constexpr VertexStyle kOperatorShape{"operator", "([", "])", "ellipse"};

struct Vertex {
  std::string name;
  VertexStyle shape;
  std::vector<std::string> notes;
};

std::vector<std::string> NotesOn(const Labels& labels) {
  std::vector<std::string> notes;
  if (labels.is_private) notes.emplace_back("private");
  if (labels.untrusted) notes.emplace_back("untrusted");
  if (labels.trusted) notes.emplace_back("trusted");
  return notes;
}

std::vector<std::string> NotesOn(const Agent& agent, const Topology& topology) {
  std::vector<std::string> notes = NotesOn(agent.labels);
  if (topology.lead == agent.name) notes.emplace_back("lead");
  if (const auto& replicas = agent.replicas; replicas && replicas->range) {
    notes.push_back(Format("{}..{} replicas", replicas->min, replicas->max));
  } else if (replicas) {
    notes.push_back(Format("{} replica{}", replicas->max, replicas->max == 1 ? "" : "s"));
  }
  if (agent.fresh) notes.emplace_back("fresh");
  if (agent.external) notes.push_back("external, at " + ToString(agent.external->listen));
  if (agent.run.empty() && !agent.external) notes.emplace_back("idle");
  if (agent.sandbox == SandboxKind::kLocal) notes.emplace_back("local: no sandbox");
  if (!agent.providers.empty()) notes.push_back("in " + Join(KindsOf(agent), ", or else "));
  return notes;
}

std::string OptionsOf(const Link& link) {
  std::vector<std::string> options;
  if (!link.replies) options.emplace_back("no replies");
  if (!link.artifacts) options.emplace_back("no artifacts");
  if (link.max_size) options.push_back("at most " + FormatSize(*link.max_size));
  for (const uint16_t port : link.ports) options.push_back(Format("port {}", port));
  if (link.approve) options.emplace_back("needs approval");
  if (link.accept_risk) options.emplace_back("risk accepted");
  return Join(options);
}

std::vector<Vertex> Declared(const Topology& topology) {
  std::vector<Vertex> vertices;
  vertices.reserve(topology.agents.size());
  for (const Agent& agent : topology.agents) {
    vertices.push_back({agent.name, kAgentShape, NotesOn(agent, topology)});
  }
  for (const Queue& queue : topology.queues) vertices.push_back({queue.name, kQueueShape});
  for (const std::string& topic : topology.topics) vertices.push_back({topic, kTopicShape});
  for (const std::string& board : topology.boards) vertices.push_back({board, kBoardShape});
  for (const Service& service : topology.services)
    vertices.push_back({service.name, kServiceShape, NotesOn(service.labels)});
  return vertices;
}

// The operator is drawn only where a link names it.
std::vector<Vertex> Drawn(const Topology& topology) {
  std::vector<Vertex> vertices = Declared(topology);
  if (std::ranges::any_of(topology.links, [](const Link& link) {
        return link.from == kOperator || link.to == kOperator;
      })) {
    vertices.push_back({std::string(kOperator), kOperatorShape});
  }
  return vertices;
}

std::string Label(const Vertex& vertex, std::string_view line_break) {
  if (vertex.notes.empty()) return vertex.name;
  return Format("{}{}{}", vertex.name, line_break, Join(vertex.notes));
}

using Rows = std::vector<std::pair<std::string, std::string>>;

// Formats two columns, indented under a heading.
std::string Table(std::string_view heading, const Rows& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& [left, right] : rows) width = std::max(width, left.size());
  std::string text = Format("\n{}\n", heading);
  for (const auto& [left, right] : rows) {
    text += right.empty() ? Format("  {}\n", left)
                          : Format("  {:{}}  {}\n", left, width, Printable(right));
  }
  return text;
}

std::string ListNames(const Topology& topology) {
  std::set<std::string_view> sources;
  std::set<std::string_view> targets;
  for (const Link& link : topology.links) {
    sources.insert(link.from);
    targets.insert(link.to);
  }
  for (const Template& declared : topology.templates) {
    targets.insert(declared.links.begin(), declared.links.end());
  }
  Rows rows;
  for (Vertex& vertex : Declared(topology)) {
    if (vertex.shape.kind == kServiceShape.kind) {
      if (!targets.contains(vertex.name)) vertex.notes.emplace_back("no link leads to it");
    } else if (vertex.shape.kind != kAgentShape.kind && !sources.contains(vertex.name)) {
      vertex.notes.emplace_back("no link leads out of it");
    }
    vertex.notes.emplace(vertex.notes.begin(), vertex.shape.kind);
    rows.emplace_back(vertex.name, Join(vertex.notes));
  }
  return Table("Names", rows);
}

std::string ListLinks(const Topology& topology) {
  Rows rows;
  for (const Link& link : topology.links) {
    rows.emplace_back(Format("{} -> {}", link.from, link.to),
                      OptionsOf(link) + (link.accept_risk ? ": " + *link.accept_risk : ""));
  }
  return Table("Flows", rows);
}

std::string Describe(const Service& service) {
  std::vector<std::string> hosts;
  hosts.reserve(service.hosts.size());
  for (const Endpoint& host : service.hosts) hosts.push_back(ToString(host));
  std::string text = Join(hosts);
  if (service.tcp) text = "tcp " + ToString(*service.tcp);
  if (service.url) text = ToString(*service.url);
  if (service.url_env) text += Format(", as ${}", *service.url_env);
  if (service.meter) text += Format(", metered as {}", NameOf(*service.meter));
  if (service.record) text += ", recorded";
  if (!service.addresses.empty()) text += ", which may be at " + Join(service.addresses);
  return Format("{}: {}", service.name, text);
}

std::string ListNetwork(const Topology& topology) {
  std::map<std::string, std::string> services;
  for (const Service& service : topology.services) services[service.name] = Describe(service);
  Rows rows;
  for (const Link& link : topology.links) {
    if (services.contains(link.to)) rows.emplace_back(link.from, services[link.to]);
  }
  for (const Template& declared : topology.templates) {
    for (const std::string& service : declared.links) {
      rows.emplace_back("template " + declared.name, services[service]);
    }
  }
  return Table("Network", rows);
}

std::string ListSecrets(const Topology& topology) {
  Rows rows;
  for (const Service& service : topology.services) {
    for (const Header& header : service.headers) {
      if (!header.secret) continue;
      rows.emplace_back(*header.secret, Format("in the header {} to {}, outside every sandbox",
                                               header.name, service.name));
    }
  }
  for (const Agent& agent : topology.agents) {
    for (const auto& [variable, secret] : agent.secrets) {
      rows.emplace_back(secret, Format("readable by {}, as ${}", agent.name, variable));
    }
  }
  return Table("Secrets", rows);
}

std::string Describe(const Resources& limits) {
  std::vector<std::string> parts;
  if (limits.memory) parts.push_back("memory " + FormatSize(*limits.memory));
  if (limits.cpus) parts.push_back(Format("cpus {}", *limits.cpus));
  if (limits.processes) parts.push_back(Format("processes {}", *limits.processes));
  if (limits.disk) parts.push_back("disk " + FormatSize(*limits.disk));
  return Join(parts);
}

std::string Describe(const Budget& budget) {
  std::vector<std::string> parts;
  if (budget.messages) parts.push_back(Format("messages {}", *budget.messages));
  if (budget.chain) parts.push_back(Format("chain {}", *budget.chain));
  if (budget.cpu) parts.push_back("cpu " + FormatDuration(*budget.cpu));
  if (budget.tokens) parts.push_back(Format("tokens {}", *budget.tokens));
  return Join(parts);
}

std::string ListExposures(const Topology& topology) {
  Rows rows;
  for (const auto& [agent, to_private, to_untrusted, way_out] : Exposures(topology)) {
    std::vector<std::string> notes;
    if (to_private) notes.emplace_back("gets private data");
    if (to_untrusted) notes.emplace_back("gets untrusted text");
    notes.emplace_back(way_out ? "has a way out" : "has no way out");
    rows.emplace_back(agent, Join(notes));
  }
  return Table("Leak check", rows);
}

std::string ListBudgets(const Topology& topology) {
  Rows rows;
  Budget whole = topology.budget;
  if (!whole.chain) whole.chain = topology.default_chain;
  if (whole != Budget()) rows.emplace_back("the session", Describe(whole));
  for (const Agent& agent : topology.agents) {
    if (agent.budget != Budget()) rows.emplace_back(agent.name, Describe(agent.budget));
  }
  return Table("Budgets", rows);
}

std::string ListSandboxes(const Topology& topology) {
  Rows rows;
  for (const Agent& agent : topology.agents) {
    std::vector<std::string> bases;
    bases.reserve(agent.bases.size());
    for (const Base& base : agent.bases) bases.push_back(base.written);
    std::vector<std::string> notes;
    if (agent.bases != Agent().bases) notes.push_back("template " + Join(bases, " or "));
    if (agent.root) notes.emplace_back("user root");
    if (agent.limits != Resources()) notes.push_back(Describe(agent.limits));
    if (agent.idle) notes.push_back("frozen when idle for " + FormatDuration(*agent.idle));
    if (!notes.empty()) rows.emplace_back(agent.name, Join(notes));
  }
  for (const Template& declared : topology.templates) {
    const size_t steps = declared.setup.size();
    rows.emplace_back(
        "template " + declared.name,
        Format("from {}, {} setup step{}", declared.from.written, steps, steps == 1 ? "" : "s"));
  }
  return Table("Sandboxes", rows);
}

std::string Describe(const File& file) {
  return Format("{} copied to /workspace{}", file.from.native(),
                file.to == "." ? "" : "/" + file.to.native());
}

std::string Describe(const Workspace& workspace) {
  std::string text = workspace.from.native() + " copied to /workspace, less what git ignores";
  if (!workspace.exclude.empty()) text += " and " + Join(workspace.exclude);
  if (!workspace.include.empty()) text += ", plus " + Join(workspace.include);
  return text;
}

std::string ListHostPaths(const Topology& topology, const ToolNotes& tools) {
  Rows rows;
  for (const Agent& agent : topology.agents) {
    if (agent.workspace) rows.emplace_back(agent.name, Describe(*agent.workspace));
    for (const File& file : agent.files) rows.emplace_back(agent.name, Describe(file));
    for (const auto& [from, to] : agent.mounts) {
      rows.emplace_back(agent.name, Format("{} read-only at {}", from.native(), to.native()));
    }
    if (!tools.contains(agent.name)) continue;
    for (const std::string& note : tools.at(agent.name)) rows.emplace_back(agent.name, note);
  }
  for (const Template& declared : topology.templates) {
    for (const File& file : declared.files) {
      rows.emplace_back("template " + declared.name, Describe(file));
    }
  }
  return Table("From the host", rows);
}

}  // namespace

std::string ListFlows(const Topology& topology, const ToolNotes& tools) {
  return Format("Topology {}, durability {}{}\n", topology.name, NameOf(topology.durability),
                topology.timeout ? ", timeout " + FormatDuration(*topology.timeout) : "") +
         ListNames(topology) + ListLinks(topology) + ListNetwork(topology) + ListSecrets(topology) +
         ListExposures(topology) + ListBudgets(topology) + ListSandboxes(topology) +
         ListHostPaths(topology, tools) +
         "\nThe operator may send to anything, and any agent may send to the operator.\n";
}

std::string MermaidGraph(const Topology& topology) {
  std::string text = "flowchart LR\n";
  std::map<std::string, size_t> ids;  // A name such as `end` or `a--b` is Mermaid syntax.
  for (const Vertex& vertex : Drawn(topology)) {
    const size_t id = ids.emplace(vertex.name, ids.size()).first->second;
    text += Format("  n{}{}\"{}\"{}\n", id, vertex.shape.mermaid_open, Label(vertex, "<br>"),
                   vertex.shape.mermaid_close);
  }
  for (const Link& link : topology.links) {
    const std::string options = OptionsOf(link);
    text += Format("  n{} -->{} n{}\n", ids[link.from],
                   options.empty() ? "" : Format("|\"{}\"|", options), ids[link.to]);
  }
  return text;
}

std::string DotGraph(const Topology& topology) {
  std::string text = Format("digraph \"{}\" {{\n  rankdir=LR;\n", topology.name);
  for (const Vertex& vertex : Drawn(topology)) {
    text += Format("  \"{}\" [shape={}, label=\"{}\"];\n", vertex.name, vertex.shape.dot,
                   Label(vertex, "\\n"));
  }
  for (const Link& link : topology.links) {
    const std::string options = OptionsOf(link);
    text += Format("  \"{}\" -> \"{}\"{};\n", link.from, link.to,
                   options.empty() ? "" : Format(" [label=\"{}\"]", options));
  }
  return text + "}\n";
}

}  // namespace bulkhead::topologies
