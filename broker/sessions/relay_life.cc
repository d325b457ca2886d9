#include "broker/sessions/relay_life.h"

#include "base/text.h"
#include "broker/secrets/secrets.h"
#include "broker/sessions/log.h"
#include "topologies/endpoints.h"

namespace bulkhead::sessions {

Result<external::CurveKeys> KeysOf(const SessionFolder& folder, const std::string& agent,
                                   bool renew) {
  const std::filesystem::path file = folder.keys() / agent;
  BH_ASSIGN(secrets::Secrets keys, secrets::Load(file));
  if (renew || keys.empty()) {
    keys = {{external::kRelayKeyVariable, RandomHex(32)},
            {external::kAgentKeyVariable, RandomHex(32)}};
    std::error_code ignored;  // Save says what is wrong.
    std::filesystem::create_directories(folder.keys(), ignored);
    BH_TRY(secrets::Save(file, keys));
  }
  return external::CurveKeys{keys[external::kRelayKeyVariable], keys[external::kAgentKeyVariable]};
}

void MakeRelayOf(const SessionFolder& folder, const Limits& limits, sandbox::LifeSpec& spec) {
  const topologies::External& door = *spec.agent.external;
  spec.is_relay = true;
  spec.agent.run = {external::kRelayProgram, topologies::ToString(door.listen),
                    std::to_string(door.grace.count()), std::to_string(limits.frame())};
  const Result<external::CurveKeys> keys = KeysOf(folder, spec.agent.name, /*renew=*/false);
  if (!keys) return LogError(keys.error().message);
  spec.env[external::kRelayKeyVariable] = keys->relay;
  spec.env[external::kAgentKeyVariable] = keys->agent;
}

}  // namespace bulkhead::sessions
