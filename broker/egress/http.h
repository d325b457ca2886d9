#pragma once

// HTTP/1 messages. What is passed on is always written anew from what was parsed, so the two ends
// cannot disagree on where a message stops.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace bulkhead::egress {

inline constexpr size_t kLargestHead = 64 * 1024;

struct Field {
  std::string name;
  std::string value;
};

struct Head {
  std::string method;  // Of a request, like `target`.
  std::string target;
  int status = 0;  // Of a response, like `reason`.
  std::string reason;
  bool http11 = true;
  bool keep_alive = false;
  bool chunked = false;
  std::optional<uint64_t> length;
  std::vector<Field> fields;

  // The items of every field called `name`, in lower case like it.
  std::vector<std::string> Items(std::string_view name) const;
};

std::string Lower(std::string_view text);

// Appends nothing for an empty `piece`, which would end the body.
void AppendChunk(std::string& out, std::string_view piece);
inline constexpr std::string_view kLastChunk = "0\r\n\r\n";

// Parses one message, taking from the front of `input` what it has used.
class Parser {
 public:
  enum class Kind { kRequest, kResponse, kResponseToHead };

  explicit Parser(Kind kind);
  ~Parser();

  // False while more input is needed.
  Result<bool> ParseHead(std::string& input);
  // The next piece of the body, without its framing. Trailers are dropped.
  Result<std::string> ParseBody(std::string& input);
  // Tells it that the input has ended. False if that cuts the message short.
  bool End();

  const Head& head() const;
  bool done() const;

  class State;

 private:
  std::unique_ptr<State> state_;
};

// Undoes any number of layers of percent-encoding, in one pass.
std::string FullyDecoded(std::string_view path);

// Whether a path has ".." in any of the spellings that some server takes for that.
bool Climbs(std::string_view path);

}  // namespace bulkhead::egress
