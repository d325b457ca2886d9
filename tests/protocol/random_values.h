#pragma once

// Seeded values for the round-trip tests.

#include <cstdint>
#include <random>
#include <string>

#include "protocol/wire/msgpack.h"

namespace bulkhead::wire {

class RandomValues {
 public:
  explicit RandomValues(uint64_t seed) : engine_(seed) {}

  uint64_t Below(uint64_t bound) { return engine_() % bound; }
  // Every width is as likely, so that each of MessagePack's encodings comes up.
  uint64_t Number() {
    const uint64_t bits = engine_();
    return bits >> Below(64);
  }

  std::string Binary(size_t longest) {
    std::string bytes(Below(longest + 1), '\0');
    for (char& byte : bytes) byte = static_cast<char>(engine_());
    return bytes;
  }

  std::string Text() {
    std::string text;
    for (uint64_t left = Below(Below(4) == 0 ? 300 : 12); left > 0; --left) {
      text += Below(8) == 0 ? "é" : std::string(1, static_cast<char>('a' + Below(26)));
    }
    return text;
  }

  // Any value that CheckValue takes with that `nesting`.
  std::string Packed(size_t nesting) {
    std::string packed;
    Writer writer(packed);
    const uint64_t kind = Below(nesting == 0 ? 7 : 9);
    if (kind == 0) writer.Nil();
    if (kind == 1) writer.Bool(Below(2) == 0);
    if (kind == 2) writer.Uint(Number());
    if (kind == 3) writer.Int(-1 - static_cast<int64_t>(Number() / 2));
    if (kind == 4) writer.Float(static_cast<double>(Number()) / 7);
    if (kind == 5) writer.Str(Text());
    if (kind == 6) writer.Bin(Binary(300));
    if (kind < 7) return packed;
    const size_t count = Below(20);
    kind == 7 ? writer.Array(count) : writer.Map(count);
    for (size_t i = 0; i < count; ++i) {
      if (kind == 8) writer.Str(Text());
      writer.Raw(Packed(nesting - 1));
    }
    return packed;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace bulkhead::wire
