#pragma once

// The commands of `bulkhead-bench`, and the roles that it plays as an agent.

#include <string_view>
#include <vector>

#include "agentlink/client/client.h"
#include "base/cli/command.h"

namespace bulkhead::bench {

cli::Command AllCommand();
cli::Command CompareCommand();
cli::Command RoundtripCommand();
cli::Command ThroughputCommand();
cli::Command FairnessCommand();
cli::Command ChaosCommand();
cli::Command BacklogCommand();
cli::Command FailoverCommand();
cli::Command WorkspaceCommand();
cli::Command TemplateCommand();
cli::Command VisitorsCommand();
cli::Command StartCommand();
cli::Command ExecCommand();
cli::Command ArtifactCommand();
cli::Command ScaleCommand();
cli::Command SoakCommand();

// What this program does as an agent in a sandbox. Each role is beside the command that uses it.
struct Role {
  std::string_view name;
  Result<void> (*play)(agentlink::Client& client);
};

std::vector<Role> MessageRoles();
std::vector<Role> FairnessRoles();
std::vector<Role> ChaosRoles();
std::vector<Role> BacklogRoles();
std::vector<Role> FailoverRoles();
std::vector<Role> ExecRoles();
std::vector<Role> ArtifactRoles();
std::vector<Role> ScaleRoles();
std::vector<Role> SoakRoles();

}  // namespace bulkhead::bench
