// The low-level functions link statically without OpenSSL's providers, and cost nothing to start.
#define OPENSSL_SUPPRESS_DEPRECATED
#include "protocol/artifacts/ref.h"

#include <openssl/sha.h>

#include <climits>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::artifact {
namespace {

constexpr std::string_view kPrefix = "sha256:";

// A table, since a manifest has 64 digits for each file and branches on them cannot be predicted.
constexpr auto kHexValues = [] {
  std::array<int, 256> values{};
  values.fill(-1);
  for (int i = 0; i < 16; ++i) values[static_cast<uint8_t>("0123456789abcdef"[i])] = i;
  return values;
}();

}  // namespace

std::optional<Digest> Digest::FromHex(std::string_view hex) {
  if (hex.size() != 2 * kSize) return std::nullopt;
  Digest digest;
  for (size_t i = 0; i < kSize; ++i) {
    const int high = kHexValues[static_cast<uint8_t>(hex[2 * i])];
    const int low = kHexValues[static_cast<uint8_t>(hex[2 * i + 1])];
    if (high < 0 || low < 0) return std::nullopt;
    digest.bytes[i] = static_cast<uint8_t>(high * 16 + low);
  }
  return digest;
}

std::string Digest::hex() const { return Hex(view()); }

Digest Digest::Inverted() const {
  Digest inverted = *this;
  for (uint8_t& byte : inverted.bytes) byte = static_cast<uint8_t>(~byte);
  return inverted;
}

bool IsRef(std::string_view text) {
  return text.starts_with(kPrefix) && Digest::FromHex(text.substr(kPrefix.size()));
}

Result<Digest> ParseRef(std::string_view text) {
  if (!IsRef(text)) {
    return Fail(Code::kInvalid, "'{}' is not a ref, which is sha256: and 64 lower-case hex digits",
                Excerpt(text));
  }
  return Digest::FromHex(text.substr(kPrefix.size())).value_or(Digest{});
}

Digest Sha256::Of(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

Sha256::Sha256() : state_(std::make_unique<SHA256_CTX>()) { SHA256_Init(state_.get()); }
Sha256::~Sha256() = default;

void Sha256::Add(std::string_view bytes) {
  SHA256_Update(state_.get(), bytes.data(), bytes.size());
}

Digest Sha256::Finish() {
  Digest digest;
  SHA256_Final(digest.bytes.data(), state_.get());
  SHA256_Init(state_.get());
  return digest;
}

Result<void> CheckName(std::string_view name) {
  if (name.empty() || name == "." || name == ".." || name.size() > NAME_MAX ||
      name.find('/') != std::string_view::npos || name.find('\0') != std::string_view::npos) {
    return Fail(Code::kInvalid,
                "'{}' is not a plain name, which has 1 to {} bytes, no slash or NUL, and is not . "
                "or ..",
                Excerpt(name), NAME_MAX);
  }
  return {};
}

}  // namespace bulkhead::artifact
