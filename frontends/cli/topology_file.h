#pragma once

// What a command reads before it asks the broker for anything: a topology and its inputs.

#include "base/cli/command.h"
#include "broker/secrets/secrets.h"
#include "protocol/control/calls.h"
#include "topologies/reader.h"

namespace bulkhead::cli {

Parameter ParamParameter();
Parameter SecretsParameter();
Parameter SandboxParameter();

struct TopologyFile {
  // Reads FILE with each --param and --sandbox, and checks it against this host, its providers and
  // the config file's limits.
  static Result<TopologyFile> Load(const Arguments& arguments);

  control::TopologySource ForBroker() const;

  topologies::Source source;
  topologies::Topology topology;
  providers::Providers providers;
};

// Returns the secrets that `file` needs, from --secrets or else the environment; some may be
// missing. With no `file`, returns all that --secrets has.
Result<secrets::Secrets> GatherSecrets(const Arguments& arguments, const TopologyFile* file);

}  // namespace bulkhead::cli
