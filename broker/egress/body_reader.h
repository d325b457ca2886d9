#pragma once

// The body of a message whose head `parser` has read, in pieces, and decompressed if need be.

#include <optional>
#include <string>

#include "broker/egress/http.h"
#include "broker/egress/inflater.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::egress {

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
