#include "frontends/cli/style.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/format.h"

namespace bulkhead::cli {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool IsCapableTerminal(int fd) { return isatty(fd) == 1 && Variable("TERM") != "dumb"; }

Style Style::For(int fd) { return Style(IsCapableTerminal(fd) && Variable("NO_COLOR").empty()); }

std::string Style::Paint(Tone tone, std::string_view text) const {
  return Wrap(static_cast<int>(tone), text);
}

std::string Style::PaintNth(size_t index, std::string_view text) const {
  constexpr std::array kCodes = {36, 35, 32, 34, 33, 96, 95, 92, 94};  // Red means failure.
  return Wrap(kCodes[index % kCodes.size()], text);
}

std::string Style::Wrap(int code, std::string_view text) const {
  return colour_ && code != 0 ? Format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

}  // namespace bulkhead::cli
