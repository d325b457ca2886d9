#include "frontends/web/access.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::web {
namespace {

constexpr size_t kSignatureBytes = 16;

bool Covers(const std::vector<std::string>& names, std::string_view name) {
  return std::any_of(names.begin(), names.end(), [&](const std::string& listed) {
    return name == listed || name.substr(0, name.find('.')) == listed;
  });
}

}  // namespace

bool TokenScope::SendsTo(std::string_view name) const { return Covers(send_to, name); }
bool TokenScope::Sees(std::string_view name) const { return Covers(see, name); }
bool TokenScope::Has(Grant grant) const {
  return std::find(grants.begin(), grants.end(), grant) != grants.end();
}

bool IsSameSecret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string Signer::Sign(std::string_view purpose, std::string_view text) const {
  const std::string message = Format("{}\n{}", purpose, text);
  std::array<char, EVP_MAX_MD_SIZE> digest{};
  BH_CHECK(HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
                reinterpret_cast<const uint8_t*>(message.data()), message.size(),
                reinterpret_cast<uint8_t*>(digest.data()), nullptr) != nullptr);
  return Hex({digest.data(), kSignatureBytes});
}

std::string Signer::Seal(std::string_view purpose, std::string_view claims) const {
  const std::string text = Hex(claims);
  return Format("{}.{}", text, Sign(purpose, text));
}

std::optional<std::string> Signer::Unseal(std::string_view purpose, std::string_view token) const {
  const size_t dot = token.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::string_view text = token.substr(0, dot);
  if (!IsSameSecret(token.substr(dot + 1), Sign(purpose, text))) return std::nullopt;
  std::string claims;
  for (size_t i = 0; i + 2 <= text.size(); i += 2) {
    uint8_t byte = 0;
    std::from_chars(text.data() + i, text.data() + i + 2, byte, 16);
    claims += static_cast<char>(byte);
  }
  return claims;
}

}  // namespace bulkhead::web
