#include "bench/messages/start_contenders.h"

#include <algorithm>
#include <sstream>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {
namespace {

std::string AboutPair(std::string_view client) {
  if (client == "python") return "Bulkhead, Python, the blocking client";
  if (client == "typescript") return "Bulkhead, the TypeScript client on Node";
  return Format("Bulkhead, C++, {} transport", client == "zmq" ? "cppzmq" : "direct");
}

std::string InYaml(const std::filesystem::path& path) { return QuoteJson(path.native()); }

// The agent's keys in the topology.
std::string KeysOf(std::string_view client, std::string_view role, const Conditions& conditions,
                   const std::filesystem::path& node_modules) {
  const std::string scripts = InYaml(PrivateFolder() / "bench");
  if (client == "python") {
    return Format("run: [python3, bench/agent.py, {}{}], files: [{}]", role,
                  conditions.core ? ", --pin" : "", scripts);
  }
  if (client == "typescript") {
    return Format(
        "run: [{}node, bench/agent.mjs, {}], files: [{}], "
        "mounts: [{{from: {}, to: /node_modules}}]",
        conditions.core ? Format("taskset, -c, {}, ", *conditions.core) : "", role, scripts,
        InYaml(node_modules));
  }
  return "run: " + RunRole(role, conditions, client == "zmq");
}

}  // namespace

Result<Conditions> Conditions::Set(const cli::Arguments& arguments, bool pin) {
  Conditions conditions{.sandbox = arguments.Find("--sandbox").value_or("bubblewrap"),
                        .setup = SandboxSetup::Of(arguments)};
  BH_ASSIGN(conditions.durability, DurabilityOf(arguments));
  BH_ASSIGN(conditions.repeats, NumberOf(arguments, "--repeats", 5, 1, 1000));
  const Result<uint64_t> size = ParseSize(arguments.Find("--size").value_or("128"));
  if (!size || *size < kSmallestBody || *size > kMiB) {
    return Fail(Code::kInvalid, "--size is from {} to 1MiB", kSmallestBody);
  }
  conditions.body_bytes = *size;
  if (pin) {
    BH_ASSIGN(conditions.core, PinToOneCore());
  }
  return conditions;
}

std::string Conditions::ToString() const {
  return Format("{} bytes, durability {}, {}, {}", body_bytes, durability, sandbox,
                core ? Format("pinned to core {}", *core) : "not pinned");
}

uint64_t Conditions::Affordable(uint64_t usual) const {
  return std::min(usual, 32 * kMiB / body_bytes);
}

std::vector<cli::Parameter> WithConditions(std::vector<cli::Parameter> own) {
  using cli::Parameter;
  own.insert(
      own.end(),
      {Parameter::Option("--repeats", "N", "Repeats, over which the spread is given (5)"),
       Parameter::Option("--size", "SIZE", "Of each body (128)"), DurabilityParameter(),
       SandboxSetup::SandboxParameter(), SandboxSetup::TemplateParameter(), JsonParameter()});
  return own;
}

Result<uint64_t> NumberOf(const cli::Arguments& arguments, std::string_view option, uint64_t usual,
                          uint64_t least, uint64_t most) {
  BH_ASSIGN(const std::optional<uint64_t> given, arguments.FindNumber(option));
  if (!given) return usual;
  if (*given >= least && *given <= most) return *given;
  return Fail(Code::kInvalid, "{} is from {} to {}", option, least, most);
}

Result<std::vector<std::string>> NamesOf(const cli::Arguments& arguments, std::string_view option,
                                         std::string_view usual,
                                         const std::vector<std::string>& known) {
  std::istringstream list(arguments.Find(option).value_or(std::string(usual)));
  std::vector<std::string> names;
  if (list.view() == "none") return names;
  for (std::string name; std::getline(list, name, ',');) {
    if (std::ranges::count(known, name) == 0) {
      return Fail(Code::kInvalid, "{} has no '{}'; it is none, or some of: {}", option,
                  Excerpt(name), Join(known));
    }
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::string RunRole(std::string_view role, const Conditions& conditions, bool zmq) {
  return Format("[./bulkhead-bench, agent, {}{}{}]", role, zmq ? ", --zmq" : "",
                conditions.core ? ", --pin" : "");
}

Result<void> AddPairs(TestBroker& test_broker, const std::vector<std::string>& clients,
                      const Conditions& conditions, const std::filesystem::path& node_modules,
                      Contenders& started) {
  if (clients.empty()) return {};
  BH_ASSIGN(const pid_t broker, test_broker.BrokerPid());
  const auto meter = std::make_shared<CpuMeter>(broker);
  std::string agents;
  std::string links;
  for (const std::string& client : clients) {
    Contender& contender = started.contenders.emplace_back();
    contender.info = {.name = client, .keeps = conditions.durability, .about = AboutPair(client)};
    contender.middle = meter;
    contender.senders.push_back(AgentClient(test_broker, client + "_asker"));
    for (const char* role : {"asker", "echo"}) {
      agents +=
          Format("  {}_{}: {{{}}}\n", client, role, KeysOf(client, role, conditions, node_modules));
    }
    links += Format("  - {0}_asker -> {0}_echo\n", client);
  }
  return test_broker.Up(conditions.durability, Format("agents:\n{}links:\n{}", agents, links));
}

}  // namespace bulkhead::bench
