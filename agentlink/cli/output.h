#pragma once

// What commands print. Stdout is the result alone, and nothing is buffered.

#include <optional>
#include <string>
#include <string_view>

#include "agentlink/wire/messages.h"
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

// Prints an agent's bytes, which may come in pieces: unchanged in a pipe, and on a terminal
// printable, with a final newline.
class BodyPrinter {
 public:
  BodyPrinter();

  Result<void> Write(std::string_view piece);
  Result<void> End();

 private:
  bool terminal_;
  bool mid_line_ = false;
  std::string partial_;  // The start of a character that the next piece completes.
};

// The same for a whole body.
Result<void> PrintBody(const wire::Body& body);
// A body's bytes, or a line of JSON for one that is neither text nor binary.
std::string BodyText(const wire::Body& body);

// "exited with code 3" or "was killed by signal 9"; empty for a success.
std::string DescribeExit(std::optional<int32_t> exit_code, std::optional<int32_t> signal);
// How a request that is not ok ended: "m1-4 to coder.1 failed: exited with code 3".
std::string DescribeFailure(const wire::Reply& reply);

}  // namespace bulkhead::cli
