#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::cli {

// The values are the terminal's own.
enum class Tone { kPlain = 0, kBold = 1, kFaint = 2, kBad = 31, kGood = 32, kWarning = 33 };

// Whether `fd` is a terminal that can do more than print lines.
bool IsCapableTerminal(int fd);

// Colours text, or leaves it alone.
class Style {
 public:
  // In colour on a terminal, unless NO_COLOR is set.
  static Style For(int fd);

  explicit Style(bool colour) : colour_(colour) {}

  bool colour() const { return colour_; }
  std::string Paint(Tone tone, std::string_view text) const;
  // Each `index` has a colour that differs from its neighbours'.
  std::string PaintNth(size_t index, std::string_view text) const;

 private:
  std::string Wrap(int code, std::string_view text) const;

  bool colour_;
};

}  // namespace bulkhead::cli
