#pragma once

// What commands print. Stdout is the result alone, and nothing is buffered.

#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::cli {

// Printable, but for its line breaks.
std::string PrintableLines(std::string_view text);

// To stdout, unchanged. When its reader has gone the error is kCancelled with no message, which
// Run does not print.
Result<void> Print(std::string_view text);
Result<void> PrintLine(std::string_view line);

// A line on stderr. It goes through PrintableLines.
void Note(std::string_view line);
// "denied: no link from ...", likewise.
void NoteError(const Error& error);

}  // namespace bulkhead::cli
