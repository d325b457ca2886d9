#include "topologies/builder.h"

#include <charconv>
#include <sstream>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "topologies/reader.h"

namespace bulkhead {
namespace {

// Turns each "`file`:line:column:" of the document into the line of C++ that it came from.
Error AtCodeLines(const Error& error, const std::string& file, const std::vector<CodeLine>& lines) {
  std::vector<std::string> problems;
  std::istringstream all(error.message);
  for (std::string problem; std::getline(all, problem);) {
    size_t line = 1;
    if (problem.starts_with(file + ':')) {
      std::from_chars(&problem[file.size() + 1], problem.data() + problem.size(), line);
      const CodeLine at = lines[std::min(line, lines.size()) - 1];
      problem.replace(0, problem.find(": ", file.size()), Format("{}:{}", at.file, at.line));
    }
    problems.push_back(std::move(problem));
  }
  return {error.code, Join(problems, "\n")};
}

}  // namespace

void TopologyPart::Put(const std::string& key, Setting value) {
  entry_->Put(key, std::move(value));
}

void TopologyPart::PutIn(const std::string& map, const std::string& key, Setting value) {
  Setting& entries = entry_->Entry(map, value.at_);
  entries.Put(key, std::move(value));
}

void TopologyPart::Append(const std::string& list, Setting item) {
  Setting& items = entry_->Entry(list, item.at_);
  items.Append(std::move(item));
}

void TopologyPart::AppendPaths(const std::string& list, Setting from, Setting to) {
  Setting paths(nullptr, from.at_);
  paths.Put("from", std::move(from));
  paths.Put("to", std::move(to));
  Append(list, std::move(paths));
}

TopologyBuilder::TopologyBuilder(fs::path folder, CodeLine at)
    : folder_(std::move(folder)), root_(Setting::Map({}, at)) {}

TopologyBuilder& TopologyBuilder::Put(const std::string& key, Setting value) {
  root_.Put(key, std::move(value));
  return *this;
}

Setting& TopologyBuilder::Declare(const std::string& section, const std::string& name,
                                  CodeLine at) {
  return root_.Entry(section, at).Entry(name, at);
}

TopologyBuilder& TopologyBuilder::Name(Setting name) { return Put("name", std::move(name)); }

TopologyBuilder& TopologyBuilder::Lead(Setting agent) { return Put("lead", std::move(agent)); }

TopologyBuilder& TopologyBuilder::Durability(Setting durability) {
  return Put("durability", std::move(durability));
}

TopologyBuilder& TopologyBuilder::Timeout(Setting timeout) {
  return Put("timeout", std::move(timeout));
}

TopologyBuilder& TopologyBuilder::Budget(const std::string& name, Setting amount) {
  Setting& entry = Declare("budget", name, amount.at_);
  entry = std::move(amount);
  return *this;
}

TopologyBuilder& TopologyBuilder::Param(const std::string& name, Setting default_value) {
  Setting& param = Declare("params", name, default_value.at_);
  param = std::move(default_value);
  return *this;
}

TopologyBuilder& TopologyBuilder::Topic(const std::string& name, CodeLine at) {
  Declare("topics", name, at);
  return *this;
}

TopologyBuilder& TopologyBuilder::Board(const std::string& name, CodeLine at) {
  Declare("boards", name, at);
  return *this;
}

TopologyBuilder& TopologyBuilder::Link(Setting chain) {
  Setting& links = root_.Entry("links", chain.at_);
  links.Append(std::move(chain));
  return *this;
}

LinkPart TopologyBuilder::Link(Setting from, Setting to) {
  const CodeLine at = from.at_;
  Link(Setting(nullptr, at));
  Setting& link = root_.Entry("links", at).items_.back();
  link.Put("from", std::move(from));
  link.Put("to", std::move(to));
  return LinkPart(link);
}

AgentPart TopologyBuilder::Defaults(CodeLine at) { return AgentPart(root_.Entry("defaults", at)); }

AgentPart TopologyBuilder::Agent(const std::string& name, CodeLine at) {
  return AgentPart(Declare("agents", name, at));
}

QueuePart TopologyBuilder::Queue(const std::string& name, CodeLine at) {
  return QueuePart(Declare("queues", name, at));
}

ServicePart TopologyBuilder::Service(const std::string& name, CodeLine at) {
  return ServicePart(Declare("services", name, at));
}

TemplatePart TopologyBuilder::Template(const std::string& name, CodeLine at) {
  return TemplatePart(Declare("templates", name, at));
}

std::string TopologyBuilder::ToJson() const {
  std::string json;
  std::vector<CodeLine> lines;
  root_.Write(json, lines);
  return json + '\n';
}

Result<void> TopologyBuilder::Check(const Params& params) const {
  topologies::Source source;
  BH_TRY(Read(params, {}, source));
  return {};
}

Result<topologies::Topology> TopologyBuilder::Read(const Params& params, const Limits& limits,
                                                   topologies::Source& source) const {
  std::string json;
  std::vector<CodeLine> lines;
  root_.Write(json, lines);
  BH_ASSIGN(topologies::Source made, topologies::SourceAt(folder_ / "topology", std::move(json)));
  source = {std::move(made.text), made.path, made.home, params, source.sandbox, source.catalog};
  Result<topologies::Topology> read = topologies::ReadAndCheckHost(source, limits);
  if (!read) return AtCodeLines(read.error(), Printable(source.path.native()), lines);
  return read;
}

}  // namespace bulkhead
