#pragma once

// What the broker, the relay and an agent that someone else runs have to agree on.

#include <optional>
#include <string>

#include "base/time.h"
#include "protocol/wire/operation.h"

namespace bulkhead::external {

// Two CURVE secret keys, each as 64 hex digits. Only the relay and the operator see both.
struct CurveKeys {
  std::string relay;
  std::string agent;

  BH_FIELDS(relay, agent)
};

// Where the relay finds what it needs, in its sandbox.
inline constexpr const char* kRelayProgram = "/run/bulkhead/bin/bulkhead-relay";
inline constexpr const char* kRelayKeyVariable = "RELAY_KEY";
inline constexpr const char* kAgentKeyVariable = "AGENT_KEY";

// Gives the keys of an agent with `sandbox: external`, in the frame's session.
struct Invite {
  static constexpr wire::Operation kOp{"invite"};
  struct Answer {
    std::string listen;
    Duration grace_ms{};
    CurveKeys keys;

    BH_FIELDS(listen, grace_ms, keys)
  };

  std::string agent;
  std::optional<bool> renew;  // Makes new ones, and cuts off whoever has the old.

  BH_FIELDS(agent, renew)
};

// All that the agent needs to connect. The keys are in Z85, as ZeroMQ takes them.
struct Invitation {
  std::string address;
  std::string server_key;
  std::string public_key;
  std::string secret_key;
  std::string session;
  std::string name;
  Duration grace_ms{};

  BH_FIELDS(address, server_key, public_key, secret_key, session, name, grace_ms)
};

}  // namespace bulkhead::external
