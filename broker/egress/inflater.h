#pragma once

// Reads HTTP bodies, and decompresses those in gzip or deflate a bounded piece at a time.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "broker/egress/http.h"
#include "protocol/artifacts/ref.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace bulkhead::egress {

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
