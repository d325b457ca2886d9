#pragma once

#include <string_view>

namespace bulkhead {

std::string_view Version();

}  // namespace bulkhead
