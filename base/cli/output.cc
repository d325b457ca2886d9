#include "base/cli/output.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {

std::string PrintableLines(std::string_view text) {
  std::string lines;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    std::string_view line = text.substr(0, end);
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.append(Printable(line)) += '\n';
    text.remove_prefix(end + 1);
  }
  return lines + Printable(text);
}

Result<void> Print(std::string_view text) {
  if (WriteAll(STDOUT_FILENO, text)) return {};
  if (errno == EPIPE) return Error{Code::kCancelled, ""};
  return FailErrno("cannot write to stdout");
}

Result<void> PrintLine(std::string_view line) { return Print(std::string(line) + "\n"); }

void Note(std::string_view line) {
  std::string text = PrintableLines(line);
  if (!text.ends_with('\n')) text += '\n';
  std::ignore = WriteAll(STDERR_FILENO, text);  // There is nowhere left to report it.
}

void NoteError(const Error& error) { Note(Format("{}: {}", CodeName(error.code), error.message)); }

}  // namespace bulkhead::cli
