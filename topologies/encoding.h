#pragma once

#include <string>
#include <string_view>

namespace bulkhead::topologies {

inline constexpr std::string_view kReplacementCharacter = "\xef\xbf\xbd";

struct Decoded {
  std::string text;    // UTF-8 with \n line ends, and no byte order mark.
  bool lossy = false;  // Some bytes meant nothing, and are now kReplacementCharacter.
};

// Tells UTF-8, UTF-16 and UTF-32 apart by their first bytes, as the YAML specification does.
Decoded Decode(std::string_view bytes);

}  // namespace bulkhead::topologies
