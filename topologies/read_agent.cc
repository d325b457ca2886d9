#include <limits>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using Part = Place::Part;

// Without ".", "..", or doubled or final slashes, where they can go.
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

Result<fs::path> OnHost(const std::string& path, const Source& source) {
  if (!path.starts_with('~')) return Normal(source.path.parent_path() / path);
  if (path != "~" && !path.starts_with("~/")) {
    return Fail(Code::kInvalid, "~ stands only for your own home; write \"{}\" as a full path",
                Excerpt(path));
  }
  if (!source.home.is_absolute()) {
    return Fail(Code::kInvalid, "~ means nothing while $HOME is not set; write the full path");
  }
  return Normal(source.home.native() + path.substr(1));
}

// Where a path lands when no `to` is given.
fs::path DefaultTarget(const std::string& written, const fs::path& from) {
  const fs::path path = Normal(written);
  const bool outside = written.starts_with('~') || path.is_absolute() || *path.begin() == "..";
  return outside ? from.filename() : path;
}

fs::path Target(const std::string& to, const std::string& written, const fs::path& from) {
  const bool into_folder = to.ends_with('/') && !written.ends_with('/') && written != ".";
  const fs::path target = Normal(into_folder ? to / from.filename() : fs::path(to));
  if (!target.is_absolute()) return target;
  const fs::path relative = target.lexically_relative("/workspace");
  return *relative.begin() == ".." ? target : relative;
}

void ReadFiles(const Value& list, const Source& source, Draft& draft) {
  const size_t index = draft.topology.agents.size() - 1;
  std::vector<File>& files = draft.topology.agents.back().files;
  for (const Value& item : list.List("a list of paths, such as [main.py]")) {
    const std::optional<Fields> fields =
        item.Is(Node::Kind::kMap) ? std::optional(item.Map({"from", "to"})) : std::nullopt;
    const Value from = fields ? fields->Required("from") : item;
    const Value to = fields && (*fields)["to"] ? (*fields)["to"] : from;
    const bool has_target = to.node() != from.node();
    const std::optional<std::string> written = ReadPath(from);
    const std::optional<std::string> target = has_target ? ReadPath(to) : written;
    const std::optional<fs::path> path =
        written ? from.Take(OnHost(*written, source)) : std::nullopt;
    if (!path || !target) continue;
    draft.positions[{Part::kFileFrom, index, files.size()}] = from.position();
    draft.positions[{Part::kFileTo, index, files.size()}] = to.position();
    files.push_back(
        {*path, has_target ? Target(*target, *written, *path) : DefaultTarget(*written, *path)});
  }
}

void ReadMounts(const Value& list, const Source& source, Draft& draft) {
  const size_t index = draft.topology.agents.size() - 1;
  std::vector<Mount>& mounts = draft.topology.agents.back().mounts;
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
        written ? from.Take(OnHost(*written, source)) : std::nullopt;
    if (!path || !target) continue;
    draft.positions[{Part::kMountFrom, index, mounts.size()}] = from.position();
    draft.positions[{Part::kMountTo, index, mounts.size()}] = to.position();
    mounts.push_back({*path, Normal(*target)});
  }
}

void ReadEnv(const Value& own, const Value& defaults, Draft& draft) {
  std::map<std::string, std::string>& env = draft.topology.agents.back().env;
  std::map<std::string, Position> positions;
  for (const Value& map : {defaults, own}) {
    for (const auto& [key, value] : map.Entries("a map, such as {CI: 1}")) {
      if (value.Is(Node::Kind::kNull)) {
        value.Expected("a value (write \"\" for an empty one)");
      } else if (std::optional<std::string> text = value.Text()) {
        env[key.node()->text] = std::move(*text);
        positions[key.node()->text] = key.position();
      }
    }
  }
  Place place{Part::kEnv, draft.topology.agents.size() - 1};
  for (const auto& [name, position] : positions) {
    draft.positions[place] = position;
    ++place.item;
  }
}

std::vector<std::string> ReadRun(const Value& run) {
  constexpr std::string_view kExpected = "a command or a list of arguments";
  std::vector<std::string> argv;
  if (run.Is(Node::Kind::kList)) {
    for (const Value& item : run.List(kExpected)) {
      argv.push_back(item.Text("text (quote it if it has brackets or \": \")").value_or("?"));
    }
    if (argv.empty() || argv[0].empty()) {
      run.Report("there is no program to run; for an idle sandbox, leave `run` out");
    }
  } else if (std::optional<std::string> command = run.Text(kExpected)) {
    if (command->find_first_not_of(" \t\n") == std::string::npos) {
      run.Report("the command is empty; for an idle sandbox, leave `run` out");
    }
    argv = {"sh", "-c", std::move(*command)};
  }
  return argv;
}

std::optional<Replicas> ReadReplicas(const Value& value) {
  constexpr std::string_view kExpected = "a number such as 3, or a range such as 0..8";
  std::optional<std::string> text = value.Text(kExpected);
  if (!text) return std::nullopt;
  const auto count = [](std::string_view digits) {
    digits.remove_prefix(std::min(digits.find_first_not_of(' '), digits.size()));
    return ParseCount(digits.substr(0, digits.find_last_not_of(' ') + 1), 0,
                      std::numeric_limits<uint32_t>::max());
  };
  const size_t dots = text->find("..");
  const bool range = dots != std::string::npos;
  const Result<uint64_t> min = count(text->substr(0, dots));
  const Result<uint64_t> max = range ? count(text->substr(dots + 2)) : min;
  if (min && max) return Replicas{static_cast<uint32_t>(*min), static_cast<uint32_t>(*max), range};
  value.Expected(kExpected);
  return std::nullopt;
}

std::optional<SandboxKind> ReadSandbox(const Value& value) {
  const Value kind =
      value.Is(Node::Kind::kMap) ? value.Map({"kind"}, {"template"}).Required("kind") : value;
  return kind.Choice<SandboxKind>(kSandboxNames);
}

}  // namespace

Fields AgentFields(const Value& map) {
  return map.Map({"run", "description", "files", "env", "mounts", "sandbox", "restart", "attempts",
                  "timeout", "message_timeout", "replicas", "fresh", "keep"},
                 {"limits", "tools", "workspace", "template", "idle", "user", "secrets", "labels"});
}

void ReadAgent(const Value& name, const Fields& own, const Fields& defaults, const Source& source,
               Draft& draft) {
  const Fields fields = own.Over(defaults);
  const size_t index = draft.topology.agents.size();
  draft.positions[{Part::kAgent, index}] = name.position();
  draft.positions[{Part::kReplicas, index}] =
      (fields["replicas"] ? fields["replicas"] : name).position();

  Agent& agent = draft.topology.agents.emplace_back();
  agent.name = name.Text().value_or("");
  agent.description = fields["description"].Text().value_or("");
  agent.run = ReadRun(fields["run"]);
  agent.sandbox = ReadSandbox(fields["sandbox"]).value_or(agent.sandbox);
  agent.restart = fields["restart"].Choice<Restart>(kRestartNames).value_or(agent.restart);
  agent.attempts = fields["attempts"].Count(1, kMostAttempts).value_or(agent.attempts);
  agent.timeout = fields["timeout"].Time();
  agent.message_timeout = fields["message_timeout"].Time();
  agent.replicas = ReadReplicas(fields["replicas"]);
  agent.fresh = fields["fresh"].Flag().value_or(agent.fresh);
  agent.keep = fields["keep"].Choice<Keep>(kKeepNames).value_or(agent.keep);
  ReadEnv(own["env"], defaults["env"], draft);
  ReadFiles(fields["files"], source, draft);
  ReadMounts(fields["mounts"], source, draft);
}

}  // namespace bulkhead::topologies
