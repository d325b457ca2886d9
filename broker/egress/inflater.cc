#include "broker/egress/inflater.h"

#include <zlib.h>

namespace bulkhead::egress {
namespace {

constexpr size_t kInflatedPiece = 32 * 1024;
constexpr int kEitherHeader = 32;  // Added to the window's bits, it takes gzip's and zlib's.

}  // namespace

Coding CodingOf(const Head& head) {
  std::vector<std::string> codings = head.Items("content-encoding");
  std::erase(codings, "identity");
  std::erase(codings, "");
  if (codings.empty()) return Coding::kPlain;
  const bool is_zlib = codings[0] == "gzip" || codings[0] == "x-gzip" || codings[0] == "deflate";
  return is_zlib && codings.size() == 1 ? Coding::kZlib : Coding::kUnknown;
}

// If this fails for lack of memory, so does `inflate`.
Inflater::Inflater() : stream_(std::make_unique<z_stream>()) {
  inflateInit2(stream_.get(), MAX_WBITS + kEitherHeader);
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

void Inflater::Add(std::string piece, bool last) {
  input_ = std::move(piece);
  last_ = last;
  stream_->next_in = reinterpret_cast<Bytef*>(input_.data());
  stream_->avail_in = input_.size();
}

Result<std::string> Inflater::Next() {
  std::string out(kInflatedPiece, '\0');
  stream_->next_out = reinterpret_cast<Bytef*>(out.data());
  stream_->avail_out = out.size();
  int status = Z_OK;
  while (status == Z_OK && stream_->avail_out > 0 && (stream_->avail_in > 0 || !complete_)) {
    status = inflate(stream_.get(), Z_NO_FLUSH);
    complete_ = status == Z_STREAM_END;
    if (complete_) status = inflateReset(stream_.get());  // gzip may have several members.
  }
  pending_ = stream_->avail_out == 0;
  if ((status != Z_OK && status != Z_BUF_ERROR) || (last_ && !pending_ && !complete_)) {
    return Error{Code::kInvalid, "the body cannot be decompressed"};
  }
  out.resize(out.size() - stream_->avail_out);
  return out;
}

}  // namespace bulkhead::egress
