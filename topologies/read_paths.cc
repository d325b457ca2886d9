// Reads the keys that name something on the host: `files`, `mounts`, `workspace` and `tools`.

#include <utility>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "topologies/draft.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

// Removes ".", "..", and doubled or final slashes, wherever the text alone allows it.
fs::path Normal(const fs::path& path) {
  const fs::path normal =
      (path.has_root_directory() ? "/" / path.relative_path() : path).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

std::optional<std::string> ReadPath(const Value& value, std::string_view expected = "a path") {
  std::optional<std::string> text = value.Text(expected);
  if (text != "") return text;
  value.Expected(expected);
  return std::nullopt;
}

// Where a path lands when no `to` is given.
fs::path DefaultTarget(const std::string& written, const fs::path& from) {
  const fs::path path = Normal(written);
  const bool outside = written.starts_with('~') || path.is_absolute() || *path.begin() == "..";
  return outside ? from.filename() : path;
}

fs::path Target(const std::string& to, const std::string& written, const fs::path& from) {
  const bool into_folder = to.ends_with('/') && !written.ends_with('/') && written != ".";
  fs::path target = Normal(into_folder ? to / from.filename() : fs::path(to));
  if (!target.is_absolute()) return target;
  const fs::path relative = target.lexically_relative("/workspace");
  return *relative.begin() == ".." ? target : relative;
}

std::vector<std::string> ReadPatterns(const Value& list, Params& params) {
  constexpr std::string_view kExpected = "a pattern as in .gitignore, on one line";
  std::vector<std::string> patterns;
  for (const Value& item : list.OneOrMore()) {
    std::optional<std::string> pattern = params.Text(item, kExpected);
    if (!pattern || pattern->empty()) continue;
    if (pattern->find('\n') != std::string::npos) item.Report(Format("expected {}", kExpected));
    patterns.push_back(std::move(*pattern));
  }
  return patterns;
}

}  // namespace

Result<fs::path> ResolveHostPath(const std::string& written, const Source& source) {
  if (written.empty()) return Error{Code::kInvalid, "the path is empty"};
  if (!written.starts_with('~')) return Normal(source.path.parent_path() / written);
  if (written != "~" && !written.starts_with("~/")) {
    return Fail(Code::kInvalid, "~ stands only for your own home; write \"{}\" as a full path",
                Excerpt(written));
  }
  if (!source.home.is_absolute()) {
    return Fail(Code::kInvalid, "~ means nothing while $HOME is not set; write the full path");
  }
  return Normal(source.home.native() + written.substr(1));
}

std::vector<File> ReadFiles(const Value& list, TopologyLocation from_place,
                            TopologyLocation to_place, Draft& draft) {
  std::vector<File> files;
  for (const Value& item : list.List("a list of paths, such as [main.py]")) {
    const std::optional<Fields> fields =
        item.Is(Node::Kind::kMap) ? std::optional(item.Map({"from", "to"})) : std::nullopt;
    const Value from = fields ? fields->Required("from") : item;
    const Value to = fields && (*fields)["to"] ? (*fields)["to"] : from;
    const bool has_target = to.node() != from.node();
    const std::optional<std::string> written = ReadPath(from);
    const std::optional<std::string> target = has_target ? ReadPath(to) : written;
    const std::optional<fs::path> path =
        written ? from.Take(ResolveHostPath(*written, draft.source)) : std::nullopt;
    if (!path || !target) continue;
    draft.positions[from_place.At(files.size())] = from.position();
    draft.positions[to_place.At(files.size())] = to.position();
    files.push_back(
        {*path, has_target ? Target(*target, *written, *path) : DefaultTarget(*written, *path)});
  }
  return files;
}

std::vector<Mount> ReadMounts(const Value& list, size_t agent, Draft& draft) {
  std::vector<Mount> mounts;
  for (const Value& item : list.List("a list, such as [{from: ~/datasets, to: /data}]")) {
    if (!item.Is(Node::Kind::kMap)) {
      item.Expected("{from: PATH, to: PATH}");
      continue;
    }
    const Fields fields = item.Map({"from", "to"});
    const Value from = fields.Required("from");
    const Value to = fields.Required("to");
    const std::optional<std::string> written = ReadPath(from);
    const std::optional<std::string> target = ReadPath(to);
    const std::optional<fs::path> path =
        written ? from.Take(ResolveHostPath(*written, draft.source)) : std::nullopt;
    if (!path || !target) continue;
    draft.positions[{Part::kMountFrom, agent, mounts.size()}] = from.position();
    draft.positions[{Part::kMountTo, agent, mounts.size()}] = to.position();
    mounts.push_back({*path, Normal(*target)});
  }
  return mounts;
}

std::optional<Workspace> ReadWorkspace(const Value& value, size_t agent, Draft& draft) {
  Workspace workspace;
  Value from = value;
  if (value.Is(Node::Kind::kMap) && !value.Has("param")) {
    const Fields fields = value.Map({"from", "exclude", "include"});
    from = fields.Required("from");
    workspace.exclude = ReadPatterns(fields["exclude"], draft.params);
    workspace.include = ReadPatterns(fields["include"], draft.params);
  }
  const std::optional<std::string> written = draft.params.Text(from, "the path of a folder");
  std::optional<fs::path> path =
      written ? from.Take(ResolveHostPath(*written, draft.source)) : std::nullopt;
  if (!path) return std::nullopt;
  draft.positions[{Part::kWorkspace, agent}] = from.position();
  workspace.from = std::move(*path);
  return workspace;
}

std::vector<std::string> ReadTools(const Value& list, size_t agent, Draft& draft) {
  std::vector<std::string> tools;
  for (const Value& item : list.OneOrMore()) {
    std::optional<std::string> tool = ReadPath(item, "a program's name or a path");
    if (!tool) continue;
    if (tool->starts_with('.') || tool->starts_with('~') || tool->find('/') != std::string::npos) {
      const std::optional<fs::path> path = item.Take(ResolveHostPath(*tool, draft.source));
      if (!path) continue;
      tool = path->native();
    }
    draft.positions[{Part::kTool, agent, tools.size()}] = item.position();
    tools.push_back(std::move(*tool));
  }
  return tools;
}

}  // namespace bulkhead::topologies
