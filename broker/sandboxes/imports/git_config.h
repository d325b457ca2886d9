#pragma once

// Writes the git configuration for an agent's copy of a repository.

#include <string>
#include <string_view>

namespace bulkhead::imports {

// The config file for a copy of a repository, from the output of `git config --list -z`. It keeps
// only settings that are known to be needed and to hold no credentials.
std::string ConfigForCopy(std::string_view listed);

}  // namespace bulkhead::imports
