#include "broker/egress/url_path.h"

#include <charconv>
#include <cstdint>

namespace bulkhead::egress {

std::string FullyDecoded(std::string_view path) {
  std::string decoded;
  for (const char letter : path) {
    decoded += letter;
    while (decoded.size() >= 3 && decoded[decoded.size() - 3] == '%') {
      const char* end = decoded.data() + decoded.size();
      uint8_t byte = 0;
      if (std::from_chars(end - 2, end, byte, 16).ptr != end) break;
      decoded.replace(decoded.size() - 3, 3, 1, static_cast<char>(byte));
    }
  }
  return decoded;
}

bool Climbs(std::string_view path) {
  const std::string decoded = FullyDecoded(path);
  for (size_t at = 0; (at = decoded.find("..", at)) != std::string::npos; ++at) {
    const unsigned char after = decoded[at + 2];
    const bool begins = at == 0 || decoded[at - 1] == '/' || decoded[at - 1] == '\\';
    if (begins && (after <= ' ' || std::string_view("/\\;?#").find(after) != std::string::npos)) {
      return true;
    }
  }
  return false;
}

}  // namespace bulkhead::egress
