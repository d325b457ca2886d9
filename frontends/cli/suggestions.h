#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/cli/command.h"

namespace bulkhead::cli {

// Program::suggest: the names of sessions, and of their agents and mailboxes. Only a broker that
// runs already is asked, since pressing Tab should not start one.
std::vector<std::string> SuggestNames(std::string_view parameter, const Arguments& given);

}  // namespace bulkhead::cli
