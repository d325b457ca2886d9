#pragma once

// Starts the contenders of a message benchmark, under the conditions that its options set.

#include <string>
#include <vector>

#include "base/cli/command.h"
#include "base/path.h"
#include "bench/messages/contender.h"

namespace bulkhead::bench {

// The options that the benchmarks of messages share.
struct Conditions {
  // Also pins this process, and so all that it starts, if `pin`.
  static Result<Conditions> Set(const cli::Arguments& arguments, bool pin);
  std::string ToString() const;
  // `usual`, or fewer if the bodies are large: the servers keep every one.
  uint64_t Affordable(uint64_t usual) const;

  std::string durability;
  uint64_t body_bytes = 0;
  uint64_t repeats = 0;
  std::string sandbox;
  std::optional<uint32_t> core;
  SandboxSetup setup;

  BH_FIELDS(durability, body_bytes, repeats, sandbox, core)
};

// Returns a command's `own` parameters, followed by those of Conditions and --json.
std::vector<cli::Parameter> WithConditions(std::vector<cli::Parameter> own);

// The names that an option lists with commas, which must be `known` ones. "none" lists none.
Result<std::vector<std::string>> NamesOf(const cli::Arguments& arguments, std::string_view option,
                                         std::string_view usual,
                                         const std::vector<std::string>& known);

// The value of an agent's `run` key that plays a C++ role.
std::string RunRole(std::string_view role, const Conditions& conditions, bool zmq = false);

struct Contenders {
  std::vector<Contender> contenders;
  std::vector<Absent> absent;
};

// Starts a session with an asker and an echo for each client: direct, zmq, python or typescript.
// The last finds its package in `node_modules`.
Result<void> AddPairs(TestBroker& test_broker, const std::vector<std::string>& clients,
                      const Conditions& conditions, const fs::path& node_modules,
                      Contenders& started);

// Adds each peer with that many senders and workers, or for a `workers_each` of 0 with an asker and
// an echo. One that is not installed or does not start is absent.
Result<void> AddPeers(TestBroker& test_broker, const std::vector<std::string>& names,
                      const Conditions& conditions, uint64_t workers_each, Contenders& started);

}  // namespace bulkhead::bench
