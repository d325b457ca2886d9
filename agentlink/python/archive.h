#pragma once

// The Python package `agentlink`, which is built into the broker and given to every sandbox.

#include <string_view>

namespace bulkhead::agentlink {

// Returns the package as a zip that PYTHONPATH can name.
std::string_view PythonArchive();

}  // namespace bulkhead::agentlink
