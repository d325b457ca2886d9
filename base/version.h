#pragma once

// The version of this build, such as "0.2.0".

#include <string_view>

namespace bulkhead {

std::string_view Version();

}  // namespace bulkhead
