#pragma once

// Tokens, and what they allow. A session's token is its claims and their signature, so the server
// keeps no list of tokens, and they stay good when it is restarted.

#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/codec.h"
#include "protocol/wire/operation.h"

namespace bulkhead::web {

using wire::Grant;

// What the holder of a session's token may do. An agent's name stands for all its instances.
struct TokenScope {
  bool SendsTo(std::string_view name) const;
  bool Sees(std::string_view name) const;
  bool Has(Grant grant) const;

  std::string session;
  Instant created_at;  // Of the session, since a later one may take its name.
  Instant expires_at;
  std::vector<std::string> send_to;
  std::vector<std::string> see;
  std::vector<Grant> grants;

  BH_FIELDS(session, created_at, expires_at, send_to, see, grants)
};

// Compares in a time that does not depend on where the two differ.
bool IsSameSecret(std::string_view a, std::string_view b);

// Signs with the administrator's token. What is signed for one purpose is worthless for another.
class Signer {
 public:
  explicit Signer(std::string key) : key_(std::move(key)) {}

  std::string Sign(std::string_view purpose, std::string_view text) const;  // 32 hex digits.

  // Its holder can read `claims`, but not change them.
  std::string Seal(std::string_view purpose, std::string_view claims) const;
  std::optional<std::string> Unseal(std::string_view purpose, std::string_view token) const;

  template <wire::Record Claims>
  std::optional<Claims> Open(std::string_view purpose, std::string_view token) const {
    const std::optional<std::string> packed = Unseal(purpose, token);
    if (!packed) return std::nullopt;
    Result<Claims> claims = wire::Decode<Claims>(*packed);
    if (!claims || claims->expires_at <= Now()) return std::nullopt;
    return std::move(*claims);
  }

 private:
  std::string key_;
};

inline constexpr std::string_view kSessionPurpose = "session";

}  // namespace bulkhead::web
