#include "topologies/flows.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

// How a kind of name is called and drawn.
struct Shape {
  std::string_view kind;
  std::string_view mermaid_open;
  std::string_view mermaid_close;
  std::string_view dot;
};

constexpr Shape kAgentShape{"agent", "[", "]", "box"};
constexpr Shape kQueueShape{"queue", "[[", "]]", "cds"};
constexpr Shape kTopicShape{"topic", "{{", "}}", "hexagon"};
constexpr Shape kBoardShape{"board", "[(", ")]", "cylinder"};
constexpr Shape kOperatorShape{"operator", "([", "])", "ellipse"};

struct Vertex {
  std::string name;
  Shape shape;
  std::vector<std::string> notes;
};

std::vector<std::string> NotesOn(const Agent& agent, const Topology& topology) {
  std::vector<std::string> notes;
  if (topology.lead == agent.name) notes.emplace_back("lead");
  if (const auto& replicas = agent.replicas; replicas && replicas->range) {
    notes.push_back(Format("{}..{} replicas", replicas->min, replicas->max));
  } else if (replicas) {
    notes.push_back(Format("{} replica{}", replicas->max, replicas->max == 1 ? "" : "s"));
  }
  if (agent.fresh) notes.emplace_back("fresh");
  if (agent.run.empty()) notes.emplace_back("idle");
  if (agent.sandbox == SandboxKind::kLocal) notes.emplace_back("local: no sandbox");
  return notes;
}

std::string OptionsOf(const Link& link) {
  std::vector<std::string> options;
  if (!link.replies) options.emplace_back("no replies");
  if (!link.artifacts) options.emplace_back("no artifacts");
  if (link.max_size) options.push_back("at most " + FormatSize(*link.max_size));
  return Join(options);
}

std::vector<Vertex> Declared(const Topology& topology) {
  std::vector<Vertex> vertices;
  for (const Agent& agent : topology.agents) {
    vertices.push_back({agent.name, kAgentShape, NotesOn(agent, topology)});
  }
  for (const Queue& queue : topology.queues) vertices.push_back({queue.name, kQueueShape});
  for (const std::string& topic : topology.topics) vertices.push_back({topic, kTopicShape});
  for (const std::string& board : topology.boards) vertices.push_back({board, kBoardShape});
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

// Two columns, indented under a heading.
std::string Table(std::string_view heading,
                  const std::vector<std::pair<std::string, std::string>>& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& [left, right] : rows) width = std::max(width, left.size());
  std::string text = Format("\n{}\n", heading);
  for (const auto& [left, right] : rows) {
    text += right.empty() ? Format("  {}\n", left) : Format("  {:{}}  {}\n", left, width, right);
  }
  return text;
}

std::string ListNames(const Topology& topology) {
  std::set<std::string_view> sources;
  for (const Link& link : topology.links) sources.insert(link.from);
  std::vector<std::pair<std::string, std::string>> rows;
  for (Vertex& vertex : Declared(topology)) {
    if (vertex.shape.kind != kAgentShape.kind && !sources.contains(vertex.name)) {
      vertex.notes.emplace_back("no link leads out of it");
    }
    vertex.notes.emplace(vertex.notes.begin(), vertex.shape.kind);
    rows.emplace_back(vertex.name, Join(vertex.notes));
  }
  return Table("Names", rows);
}

std::string ListLinks(const Topology& topology) {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const Link& link : topology.links) {
    rows.emplace_back(Format("{} -> {}", link.from, link.to), OptionsOf(link));
  }
  return Table("Flows", rows);
}

std::string ListHostPaths(const Topology& topology) {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const Agent& agent : topology.agents) {
    for (const auto& [from, to] : agent.files) {
      const std::string target = to == "." ? "/workspace" : "/workspace/" + to.native();
      rows.emplace_back(agent.name, Printable(Format("{} copied to {}", from.native(), target)));
    }
    for (const auto& [from, to] : agent.mounts) {
      rows.emplace_back(agent.name,
                        Printable(Format("{} read-only at {}", from.native(), to.native())));
    }
  }
  return Table("From the host", rows);
}

}  // namespace

std::string ListFlows(const Topology& topology) {
  return Format("Topology {}, durability {}{}\n{}{}{}\n{}\n", topology.name,
                NameOf(topology.durability),
                topology.timeout ? ", timeout " + FormatDuration(*topology.timeout) : "",
                ListNames(topology), ListLinks(topology), ListHostPaths(topology),
                "The operator may send to anything, and any agent may send to the operator.");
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
