#pragma once

// What commands print. Stdout is the result alone, and nothing is buffered.

#include <string>
#include <string_view>

#include "agentlink/wire/messages.h"
#include "base/result.h"

namespace bulkhead::cli {

// To stdout, unchanged. When its reader has gone the error is kCancelled with no message, which
// Run does not print.
Result<void> Print(std::string_view text);
Result<void> PrintLine(std::string_view line);

// A line on stderr. It is made printable, but for its line breaks.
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

// The same for a whole body. One that is neither text nor binary prints as a line of JSON.
Result<void> PrintBody(const wire::Body& body);

// How a request that is not ok ended: "m1-4 to coder.1 failed: exited with code 3".
std::string DescribeFailure(const wire::Reply& reply);

}  // namespace bulkhead::cli
