#include "broker/egress/http.h"

#include <zlib.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/version.hpp>
#include <charconv>
#include <limits>
#include <utility>  // Boost 1.74 uses std::exchange without including this.

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::egress {
namespace {

constexpr size_t kInflatedPiece = 32 * 1024;
constexpr int kEitherHeader = 32;  // Added to the window's bits, it takes gzip's and zlib's.

}  // namespace

namespace http = boost::beast::http;
using boost::beast::error_code;

class Parser::State {
 public:
  virtual ~State() = default;

  virtual size_t Put(std::string_view input, error_code& error) = 0;
  virtual void PutEnd(error_code& error) = 0;
  virtual bool done() const = 0;

  Head head;
  std::string body;
  size_t searched = 0;  // For the end of the head.
};

namespace {

template <bool IsRequest>
class BeastParser : public Parser::State, http::basic_parser<IsRequest> {
 public:
  explicit BeastParser(bool skip_body) {
    this->header_limit(kLargestHead);
    this->body_limit(std::numeric_limits<uint64_t>::max());
    this->skip(skip_body);
  }

  size_t Put(std::string_view input, error_code& error) override {
    return this->put(boost::asio::const_buffer(input.data(), input.size()), error);
  }
  void PutEnd(error_code& error) override { this->put_eof(error); }
  bool done() const override { return this->is_done(); }

 private:
  using Text = boost::beast::string_view;

  void on_request_impl(http::verb, Text method, Text target, int version, error_code&) override {
    head.method = std::string(method);
    head.target = std::string(target);
    head.http11 = version >= 11;
  }
  void on_response_impl(int status, Text reason, int version, error_code&) override {
    head.status = status;
    head.reason = std::string(reason);
    head.http11 = version >= 11;
  }
  void on_field_impl(http::field, Text name, Text value, error_code&) override {
    if (!in_body_) head.fields.push_back({std::string(name), std::string(value)});
  }
#if BOOST_VERSION >= 109000  // Before that, trailers come to on_field_impl.
  void on_trailer_field_impl(http::field, Text, Text, error_code&) override {}
#endif
  void on_header_impl(error_code&) override {
    in_body_ = true;
    head.keep_alive = this->keep_alive();
    head.chunked = this->chunked();
    if (const auto length = this->content_length()) head.length = *length;
  }
  size_t on_body_impl(Text piece, error_code&) override {
    body.append(piece.data(), piece.size());
    return piece.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text piece, error_code& error) override {
    return on_body_impl(piece, error);
  }
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  bool in_body_ = false;
};

// Beast lets through what other parsers may read in another way.
Result<void> CheckFraming(const Head& head) {
  const std::vector<std::string> codings = head.Items("transfer-encoding");
  const bool plainly_chunked = codings.size() == 1 && head.chunked && head.http11 && !head.length;
  const bool repeated_length = !head.method.empty() && head.Items("content-length").size() > 1;
  if ((codings.empty() || plainly_chunked) && !repeated_length) return {};
  return Error{Code::kInvalid,
               "the body's length is ambiguous; send one Content-Length, or Transfer-Encoding: "
               "chunked"};
}

Error Malformed(const error_code& error) {
  return Fail(Code::kInvalid, "this is not valid HTTP/1: {}", error.message());
}

}  // namespace

std::vector<std::string> Head::Items(std::string_view name) const {
  std::vector<std::string> items;
  for (const Field& field : fields) {
    if (LowerCase(field.name) != name) continue;
    for (std::string& item : Split(LowerCase(field.value), ',')) {
      item.erase(item.find_last_not_of(" \t") + 1);
      item.erase(0, item.find_first_not_of(" \t"));
      items.push_back(std::move(item));
    }
  }
  return items;
}

void AppendChunk(std::string& out, std::string_view piece) {
  if (!piece.empty()) out.append(Format("{:x}\r\n", piece.size())).append(piece).append("\r\n");
}

Parser::Parser(Kind kind) {
  if (kind == Kind::kRequest) {
    state_ = std::make_unique<BeastParser<true>>(false);
  } else {
    state_ = std::make_unique<BeastParser<false>>(kind == Kind::kResponseToHead);
  }
}

Parser::~Parser() = default;

Result<bool> Parser::ParseHead(std::string& input) {
  constexpr std::string_view kEnd = "\r\n\r\n";
  const size_t end = std::string_view(input).substr(0, kLargestHead).find(kEnd, state_->searched);
  if (end == std::string::npos) {
    state_->searched = input.size() - std::min(input.size(), kEnd.size());
    if (input.size() < kLargestHead) return false;
    return Fail(Code::kTooLarge, "the headers take more than {} KiB", kLargestHead / 1024);
  }
  error_code error;
  input.erase(0, state_->Put(std::string_view(input).substr(0, end + kEnd.size()), error));
  if (error) return Malformed(error);
  BH_TRY(CheckFraming(state_->head));
  return true;
}

Result<std::string> Parser::ParseBody(std::string& input) {
  size_t used = 0;
  error_code error;
  while (!error && !done() && used < input.size()) {
    used += state_->Put(std::string_view(input).substr(used), error);
  }
  input.erase(0, used);
  if (error && error != http::error::need_more) return Malformed(error);
  if (!done() && input.size() >= kLargestHead) {
    return Fail(Code::kTooLarge, "a chunk's header or the trailers take more than {} KiB",
                kLargestHead / 1024);
  }
  return std::exchange(state_->body, {});
}

bool Parser::End() {
  error_code error;
  state_->PutEnd(error);
  return !error && done();
}

const Head& Parser::head() const { return state_->head; }
bool Parser::done() const { return state_->done(); }

std::string FullyDecoded(std::string_view path) {
  std::string decoded;
  for (const char letter : path) {
    decoded += letter;
    while (decoded.size() >= 3 && decoded[decoded.size() - 3] == '%') {
      const char* end = decoded.data() + decoded.size();
      uint8_t byte = 0;
      if (std::from_chars(end - 2, end, byte, 16).ptr != end) break;
      decoded.replace(decoded.size() - 3, 3, 1, static_cast<char>(byte));
    }
  }
  return decoded;
}

bool HasDotDot(std::string_view path) {
  const std::string decoded = FullyDecoded(path);
  for (size_t at = 0; (at = decoded.find("..", at)) != std::string::npos; ++at) {
    const unsigned char after = decoded[at + 2];
    const bool begins = at == 0 || decoded[at - 1] == '/' || decoded[at - 1] == '\\';
    if (begins && (after <= ' ' || std::string_view("/\\;?#").find(after) != std::string::npos)) {
      return true;
    }
  }
  return false;
}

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
