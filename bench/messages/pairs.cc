// Bulkhead's asker and echo, in each language.

#include "base/format.h"
#include "bench/messages/lineup.h"

namespace bulkhead::bench {

std::vector<std::string> PairClients() { return {"direct", "zmq"}; }

Result<void> AddPairs(Rig& rig, const std::vector<std::string>& clients,
                      const Conditions& conditions, Lineup& lineup) {
  if (clients.empty()) return {};
  BH_ASSIGN(const pid_t broker, rig.BrokerPid());
  const auto meter = std::make_shared<CpuMeter>(broker);
  std::string agents;
  std::string links;
  for (const std::string& client : clients) {
    Contender& contender = lineup.contenders.emplace_back();
    contender.entrant = {.name = client, .keeps = conditions.durability, .about = "Bulkhead"};
    contender.middle = meter;
    contender.senders.push_back(AgentPlayer(rig, client + "_asker"));
    for (const char* role : {"asker", "echo"}) {
      agents += Format("  {}_{}: {{run: {}}}\n", client, role,
                       RunRole(role, conditions, client == "zmq"));
    }
    links += Format("  - {0}_asker -> {0}_echo\n", client);
  }
  return rig.Up(conditions.durability, Format("agents:\n{}links:\n{}", agents, links));
}

}  // namespace bulkhead::bench
