#pragma once

#include <string_view>

namespace bulkhead::agentlink {

// The Python package `agentlink`, as a zip that PYTHONPATH can name.
std::string_view PythonArchive();

}  // namespace bulkhead::agentlink
