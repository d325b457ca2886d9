#pragma once

// Decompresses a body in gzip or deflate, a bounded piece at a time.

#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "broker/egress/http.h"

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

}  // namespace bulkhead::egress
