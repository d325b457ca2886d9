#include "broker/egress/mask.h"

#include <algorithm>
#include <functional>

namespace bulkhead::egress {
namespace {

constexpr size_t kShortestSecret = 8;

}  // namespace

Mask::Mask(std::vector<std::string> secrets) : secrets_(std::move(secrets)) {
  std::erase_if(secrets_, [](const auto& secret) { return secret.size() < kShortestSecret; });
  // One secret may hold another.
  std::ranges::sort(secrets_, std::greater{}, &std::string::size);
}

std::string Mask::Apply(std::string piece, bool last) {
  piece.insert(0, held_);
  size_t hold = 0;
  for (const std::string& secret : secrets_) {
    for (size_t at = 0; (at = piece.find(secret, at)) != std::string::npos; at += secret.size()) {
      piece.replace(at, secret.size(), secret.size(), '*');
      has_masked_ = true;
    }
    for (size_t size = last ? 0 : secret.size() - 1; size > hold; --size) {
      if (piece.ends_with(std::string_view(secret).substr(0, size))) hold = size;
    }
  }
  held_ = piece.substr(piece.size() - hold);
  piece.resize(piece.size() - hold);
  return piece;
}

}  // namespace bulkhead::egress
