#pragma once

// The benchmarks that measure what Bulkhead adds to the cost of starts, commands, files and idle
// sandboxes.

#include "bench/commands.h"

namespace bulkhead::bench {

cli::Command StartCommand();
cli::Command ExecCommand();
cli::Command ArtifactCommand();
cli::Command ScaleCommand();
cli::Command SoakCommand();

std::vector<Role> ExecRoles();
std::vector<Role> ArtifactRoles();
std::vector<Role> ScaleRoles();
std::vector<Role> SoakRoles();

}  // namespace bulkhead::bench
