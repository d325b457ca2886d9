#pragma once

// Base64, and the percent coding of URLs.

#include <optional>
#include <string>
#include <string_view>

namespace bulkhead {

std::string ToBase64(std::string_view bytes);
// Nothing if `text` is not base64. Padding is optional, and line breaks are passed over.
std::optional<std::string> FromBase64(std::string_view text);

// Spells each byte as %XX, but for ASCII letters, digits and the signs in `kept`.
std::string PercentEncode(std::string_view bytes, std::string_view kept = "-._~");
// Nothing if a % lacks its two hex digits. A + becomes `plus`, which in a query is a space.
std::optional<std::string> PercentDecode(std::string_view text, char plus = '+');

}  // namespace bulkhead
