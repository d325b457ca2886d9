// Bulkhead's asker and echo, in each language.

#include "base/format.h"
#include "bench/machine.h"
#include "bench/messages/start_contenders.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {
namespace {

std::string AboutPair(std::string_view client) {
  if (client == "python") return "Bulkhead, Python, the blocking client";
  if (client == "typescript") return "Bulkhead, the TypeScript client on Node";
  return Format("Bulkhead, C++, {} transport", client == "zmq" ? "cppzmq" : "direct");
}

std::string InYaml(const std::filesystem::path& path) {
  return cli::ValueToJson(wire::Body::Of(path.native()));
}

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

Result<void> AddPairs(TestBroker& rig, const std::vector<std::string>& clients,
                      const Conditions& conditions, const std::filesystem::path& node_modules,
                      Contenders& lineup) {
  if (clients.empty()) return {};
  BH_ASSIGN(const pid_t broker, rig.BrokerPid());
  const auto meter = std::make_shared<CpuMeter>(broker);
  std::string agents;
  std::string links;
  for (const std::string& client : clients) {
    Contender& contender = lineup.contenders.emplace_back();
    contender.entrant = {
        .name = client, .keeps = conditions.durability, .about = AboutPair(client)};
    contender.middle = meter;
    contender.senders.push_back(AgentPlayer(rig, client + "_asker"));
    for (const char* role : {"asker", "echo"}) {
      agents +=
          Format("  {}_{}: {{{}}}\n", client, role, KeysOf(client, role, conditions, node_modules));
    }
    links += Format("  - {0}_asker -> {0}_echo\n", client);
  }
  return rig.Up(conditions.durability, Format("agents:\n{}links:\n{}", agents, links));
}

}  // namespace bulkhead::bench
