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
#include "protocol/artifacts/ref.h"
#include "topologies/names.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace bulkhead::egress {

using topologies::LowerCase;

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
bool HasDotDot(std::string_view path);

// Reads HTTP bodies, and decompresses those in gzip or deflate a bounded piece at a time.

// What a message's Content-Encoding says. kZlib is gzip or deflate.
enum class Coding { kPlain, kZlib, kUnknown };
Coding CodingOf(const Head& head);

class Inflater {
 public:
  Inflater();
  ~Inflater();

  // Takes the next piece of the compressed body. Only for when nothing is `pending`.
  void Add(std::string piece, bool last);
  // Fails if the body is damaged, or ends early.
  Result<std::string> Next();
  // Whether Next may give more without another Add.
  bool pending() const { return pending_; }

 private:
  std::unique_ptr<z_stream_s> stream_;
  std::string input_;
  bool last_ = false;
  bool pending_ = false;
  bool complete_ = true;  // All the input so far is whole members.
};

// The body of a message whose head `parser` has read, in pieces, and decompressed if need be.
class BodyReader {
 public:
  // `digest`, unless it is null, is given the body as it arrived.
  BodyReader(Parser& parser, bool decompress, artifact::Sha256* digest)
      : parser_(parser), digest_(digest) {
    if (decompress) inflater_.emplace();
  }

  Result<std::string> Next(std::string& input) {
    if (pending()) return inflater_->Next();
    BH_ASSIGN(std::string piece, parser_.ParseBody(input));
    if (digest_ != nullptr) digest_->Add(piece);
    if (!inflater_) return piece;
    inflater_->Add(std::move(piece), parser_.done());
    return inflater_->Next();
  }

  // Whether Next may give more without more input.
  bool pending() const { return inflater_ && inflater_->pending(); }
  bool done() const { return parser_.done() && !pending(); }

 private:
  Parser& parser_;
  artifact::Sha256* digest_;
  std::optional<Inflater> inflater_;
};

}  // namespace bulkhead::egress
