#pragma once

// An artifact's ref: the SHA-256 digest that names it, and how that is computed and written.

// How an artifact is named: by the SHA-256 of its content.

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"

struct SHA256state_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

namespace bulkhead::artifact {

struct Digest {
  static constexpr size_t kSize = 32;

  // Takes exactly 64 lower-case hex digits.
  static std::optional<Digest> FromHex(std::string_view hex);
  std::string hex() const;
  std::string ref() const { return "sha256:" + hex(); }
  std::string_view view() const { return {reinterpret_cast<const char*>(bytes.data()), kSize}; }

  // Any bytes can be a file, a manifest's too. So what is not a file is named by the inverse of a
  // SHA-256, which nobody can find a file for.
  Digest Inverted() const;

  auto operator<=>(const Digest&) const = default;

  std::array<uint8_t, kSize> bytes{};
};

// A ref is "sha256:" and 64 lower-case hex digits.
bool IsRef(std::string_view text);
Result<Digest> ParseRef(std::string_view text);

class Sha256 {
 public:
  static Digest Of(std::string_view bytes);

  Sha256();
  ~Sha256();

  void Add(std::string_view bytes);
  // Add, in the form that readers of streams take.
  auto sink() {
    return [this](std::string_view bytes) {
      Add(bytes);
      return Result<void>();
    };
  }
  Digest Finish();  // And starts again.

 private:
  std::unique_ptr<SHA256state_st> state_;
};

// Refuses a name that is not exactly one path component, as an attachment's must be.
Result<void> CheckName(std::string_view name);

}  // namespace bulkhead::artifact
