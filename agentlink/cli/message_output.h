#pragma once

// How commands print bodies, and the failures of requests.

#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "protocol/wire/messages.h"

namespace bulkhead::cli {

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

// Prints a whole body as BodyPrinter does.
Result<void> PrintBody(const wire::Body& body);
// A body's bytes, or a line of JSON for one that is neither text nor binary.
std::string BodyText(const wire::Body& body);

// "exited with code 3" or "was killed by signal 9"; empty for a success.
std::string DescribeExit(std::optional<int32_t> exit_code, std::optional<int32_t> signal);
// How a request that is not ok ended: "m1-4 to coder.1 failed: exited with code 3".
std::string DescribeFailure(const wire::Reply& reply);

}  // namespace bulkhead::cli
