#pragma once

// Each takes any bytes, and aborts if a promise of its parser is broken.

#include <string_view>
#include <vector>

namespace bulkhead::fuzz {

void Zmtp(std::string_view input);
void Wire(std::string_view input);
void Manifest(std::string_view input);
void StreamLink(std::string_view input);
void Proxy(std::string_view input);
void Topology(std::string_view input);

// `bytes` as a socket might give them.
inline std::vector<std::string_view> InPieces(std::string_view bytes, size_t size) {
  std::vector<std::string_view> pieces;
  for (size_t at = 0; at < bytes.size(); at += size) pieces.push_back(bytes.substr(at, size));
  return pieces;
}

// A size for those, which varies with the input.
inline size_t PieceSizeFor(std::string_view input) { return 1 + input.size() % 23; }

}  // namespace bulkhead::fuzz
