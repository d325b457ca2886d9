#pragma once

// Overwrites secrets in a stream with as many asterisks, so that lengths stay true.

#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::egress {

class Mask {
 public:
  Mask() = default;
  // Leaves out secrets so short that they would match ordinary text.
  explicit Mask(std::vector<std::string> secrets);

  // Unless `piece` is the `last`, holds back an ending that may be the start of a secret.
  std::string Apply(std::string piece, bool last);
  bool has_masked() const { return has_masked_; }

 private:
  std::vector<std::string> secrets_;
  std::string held_;
  bool has_masked_ = false;
};

// `secrets`, and each as JSON and URLs spell it where that differs.
std::vector<std::string> WithEscapedForms(std::vector<std::string> secrets);

}  // namespace bulkhead::egress
