#pragma once

// How an origin may read the path of a request.

#include <string>
#include <string_view>

namespace bulkhead::egress {

// Undoes any number of layers of percent-encoding, in one pass.
std::string FullyDecoded(std::string_view path);

// Whether it has ".." in any of the spellings that some server takes for that.
bool Climbs(std::string_view path);

}  // namespace bulkhead::egress
