// Reads the keys of an agent.

#include <array>
#include <charconv>
#include <limits>
#include <utility>

#include "base/format.h"
#include "base/units.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;
using Variables = std::map<std::string, std::string>;

enum class UserChoice { kAgent, kRoot };
constexpr std::array<std::string_view, 2> kUserNames = {"agent", "root"};

// The bounds of `limits`. The lower ones catch a size that lacks its unit.
constexpr uint64_t kLeastMemory = kMiB;
constexpr uint64_t kLeastDisk = 64 * kKiB;
constexpr uint64_t kMostBytes = kGiB * kMiB;
constexpr double kLeastCpus = 0.01;  // The kernel's least quota, in its usual period.
constexpr double kMostCpus = 8192;
constexpr uint64_t kMostProcesses = 4'000'000;

// Records where each variable was written, under the index that it has in its sorted map.
void NotePositions(const std::map<std::string, SourceLocation>& positions, TopologyLocation place,
                   Draft& draft) {
  for (const auto& [name, position] : positions) {
    draft.positions[place] = position;
    ++place.item;
  }
}

Variables ReadSecrets(const Value& section, size_t agent, Draft& draft) {
  Variables secrets;
  std::map<std::string, SourceLocation> positions;
  for (const auto& [variable, value] : section.Members("secrets' names")) {
    const std::string& name = variable.node()->text;
    const Value secret = value.Has("secret") ? value.Map({"secret"}).Required("secret") : value;
    const bool same = !value || value.Is(Node::Kind::kNull);
    std::optional<std::string> source = same ? name : secret.Text("the name of a secret");
    if (!source) continue;
    secrets[name] = std::move(*source);
    positions[name] = variable.position();
  }
  NotePositions(positions, {Part::kSecret, agent}, draft);
  return secrets;
}

std::vector<Base> ReadBases(const Value& value, size_t agent, Draft& draft) {
  const std::vector<Value> items = value.OneOrMore();
  if (value && items.empty()) value.Report("the list is empty; leave it out for `host`");
  std::vector<Base> bases;
  for (const Value& item : items) {
    if (std::optional<Base> base = ReadBase(item, {Part::kBase, agent, bases.size()}, draft)) {
      bases.push_back(std::move(*base));
    }
  }
  if (bases.empty()) bases.emplace_back();
  return bases;
}

std::optional<double> ReadCpus(const Value& value) {
  const std::string expected = Format("a number from {} to {}, such as 0.5", kLeastCpus, kMostCpus);
  const std::optional<std::string> text = value.Text(expected);
  if (!text) return std::nullopt;
  double cpus = 0;
  const char* end = text->data() + text->size();
  const bool whole = std::from_chars(text->data(), end, cpus).ptr == end;
  if (whole && cpus >= kLeastCpus && cpus <= kMostCpus) return cpus;
  value.Expected(expected);
  return std::nullopt;
}

Resources ReadLimits(const Value& own, const Value& defaults) {
  const std::vector<std::string_view> keys(kResourceNames.begin(), kResourceNames.end());
  const Fields fields = own.Map(keys).Over(defaults.Map(keys));
  return {.memory = fields["memory"].Size(kLeastMemory, kMostBytes),
          .cpus = ReadCpus(fields["cpus"]),
          .processes = fields["processes"].Count(1, kMostProcesses),
          .disk = fields["disk"].Size(kLeastDisk, kMostBytes)};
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

// Records where an agent asks for things that its provider may be unable to do.
void NoteProviderKeys(const Value& name, const Fields& own, const Fields& defaults, size_t agent,
                      Draft& draft) {
  const Fields fields = own.Over(defaults);
  draft.positions[{Part::kIdle, agent}] = fields["idle"].position();
  draft.positions[{Part::kUser, agent}] = fields["user"].position();
  draft.positions.try_emplace({Part::kBase, agent},
                              (fields["sandbox"] ? fields["sandbox"] : name).position());
  for (size_t i = 0; i < kResourceNames.size(); ++i) {
    const Value limit = own["limits"].Find(kResourceNames.at(i));
    draft.positions[{Part::kLimit, agent, i}] =
        (limit ? limit : defaults["limits"].Find(kResourceNames.at(i))).position();
  }
}

}  // namespace

Variables ReadEnv(std::initializer_list<Value> maps, TopologyLocation place, Draft& draft) {
  Variables env;
  std::map<std::string, SourceLocation> positions;
  for (const Value& map : maps) {
    for (const auto& [key, value] : map.Entries("a map, such as {CI: 1}")) {
      if (value.Is(Node::Kind::kNull)) {
        value.Expected("a value (write \"\" for an empty one)");
      } else if (std::optional<std::string> text = draft.params.Text(value)) {
        env[key.node()->text] = std::move(*text);
        positions[key.node()->text] = key.position();
      }
    }
  }
  NotePositions(positions, place, draft);
  return env;
}

std::vector<std::string> ReadCommand(const Value& value, std::string_view advice) {
  constexpr std::string_view kExpected = "a command or a list of arguments";
  std::vector<std::string> argv;
  if (value.Is(Node::Kind::kList)) {
    for (const Value& item : value.List(kExpected)) {
      argv.push_back(item.Text("text (quote it if it has brackets or \": \")").value_or("?"));
    }
    if (argv.empty() || argv[0].empty()) {
      value.Report(Format("there is no program to run; {}", advice));
    }
  } else if (std::optional<std::string> command = value.Text(kExpected)) {
    if (command->find_first_not_of(" \t\n") == std::string::npos) {
      value.Report(Format("the command is empty; {}", advice));
    }
    argv = {"sh", "-c", std::move(*command)};
  }
  return argv;
}

Fields AgentFields(const Value& map) {
  return map.Map({"run",     "description", "files",   "workspace",       "template", "tools",
                  "env",     "secrets",     "mounts",  "sandbox",         "user",     "limits",
                  "restart", "attempts",    "timeout", "message_timeout", "idle",     "replicas",
                  "fresh",   "keep",        "budget",  "labels"});
}

void ReadAgent(const Value& name, const Fields& own, const Fields& defaults, Draft& draft) {
  const Fields fields = own.Over(defaults);
  const size_t index = draft.topology.agents.size();
  draft.positions[{Part::kAgent, index}] = name.position();
  draft.positions[{Part::kReplicas, index}] =
      (fields["replicas"] ? fields["replicas"] : name).position();

  Agent& agent = draft.topology.agents.emplace_back();
  agent.name = name.Text().value_or("");
  agent.description = fields["description"].Text().value_or("");
  draft.positions[{Part::kRun, index}] = fields["run"].position();
  agent.run = ReadCommand(fields["run"], "for an idle sandbox, leave `run` out");
  ReadSandbox(fields["sandbox"], name, draft);
  // So that an external agent can join again.
  if (agent.external) agent.restart = Restart::kAlways;
  agent.restart = fields["restart"].Choice<Restart>(kRestartNames).value_or(agent.restart);
  agent.attempts = fields["attempts"].Count(1, kMostAttempts).value_or(agent.attempts);
  agent.timeout = fields["timeout"].Time();
  agent.message_timeout = fields["message_timeout"].Time();
  agent.replicas = ReadReplicas(fields["replicas"]);
  agent.fresh = fields["fresh"].Flag().value_or(agent.fresh);
  agent.keep = fields["keep"].Choice<Keep>(kKeepNames).value_or(agent.keep);
  agent.idle = fields["idle"].Time();
  agent.root = fields["user"].Choice<UserChoice>(kUserNames) == UserChoice::kRoot;
  if (fields["limits"]) agent.limits = ReadLimits(own["limits"], defaults["limits"]);
  if (fields["budget"]) agent.budget = ReadBudget(own["budget"], defaults["budget"]);
  agent.labels = ReadAgentLabels(fields["labels"]);
  agent.env = ReadEnv({defaults["env"], own["env"]}, {Part::kEnv, index}, draft);
  agent.secrets = ReadSecrets(fields["secrets"], index, draft);
  agent.bases = ReadBases(fields["template"], index, draft);
  agent.workspace = ReadWorkspace(fields["workspace"], index, draft);
  agent.files = ReadFiles(fields["files"], {Part::kFileFrom, index}, {Part::kFileTo, index}, draft);
  agent.mounts = ReadMounts(fields["mounts"], index, draft);
  agent.tools = ReadTools(fields["tools"], index, draft);
  if (!agent.providers.empty()) NoteProviderKeys(name, own, defaults, index, draft);
}

}  // namespace bulkhead::topologies
