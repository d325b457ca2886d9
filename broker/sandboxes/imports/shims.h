#pragma once

// Finds the real program behind a tool's name, through the shims of version managers.

#include <string>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/tools.h"

namespace bulkhead::imports {

// The program that a shell would end up running for `tool`, a name or an absolute path. It sees
// through pyenv's shims and rustup's proxies by reading their settings.
Result<fs::path> FindProgram(const std::string& tool, const Surroundings& surroundings);

// The value of an environment variable, or an empty text.
std::string Variable(const Surroundings& surroundings, const char* name);

// The value of the line `key = value` in a TOML or INI text, without quotes, or nothing.
std::string Setting(const std::string& text, const std::string& key);

}  // namespace bulkhead::imports
