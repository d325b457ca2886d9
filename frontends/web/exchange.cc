#include "frontends/web/exchange.h"

#include <algorithm>

#include "base/encodings.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/web/message_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::web {
namespace {

// Short, since a client that has shown no token yet takes up a connection too.
constexpr Duration kTimeForHead = std::chrono::seconds(15);

Result<std::string> Decoded(std::string_view text, char plus) {
  if (std::optional<std::string> bytes = PercentDecode(text, plus)) return std::move(*bytes);
  return Error{Code::kInvalid, "a % in the address is not followed by two hex digits"};
}

}  // namespace

Result<Target> Target::Parse(std::string_view text) {
  if (!text.starts_with('/')) return Error{Code::kInvalid, "the request's path must start with /"};
  const size_t mark = std::min(text.find('?'), text.size());
  Target target;
  for (const std::string_view part : Split(text.substr(1, mark - 1), '/')) {
    BH_ASSIGN(target.path.emplace_back(), Decoded(part, '+'));
  }
  for (const std::string_view pair : Split(text.substr(std::min(mark + 1, text.size())), '&')) {
    if (pair.empty()) continue;
    const size_t equals = std::min(pair.find('='), pair.size());
    BH_ASSIGN(const std::string key, Decoded(pair.substr(0, equals), ' '));
    if (target.query.contains(key)) {
      return Fail(Code::kInvalid, "the query has \"{}\" twice", Excerpt(key));
    }
    BH_ASSIGN(target.query[key], Decoded(pair.substr(std::min(equals + 1, pair.size())), ' '));
  }
  return target;
}

int StatusOf(Code code) {
  switch (code) {
    case Code::kInvalid:
    case Code::kUnsupported:
      return 400;
    case Code::kDenied:
      return 403;
    case Code::kNotFound:
      return 404;
    case Code::kTooLarge:
      return 413;
    case Code::kFull:
      return 429;
    case Code::kFailed:
      return 500;
    case Code::kUnavailable:
      return 503;
    case Code::kTimeout:
      return 504;  // A browser would send the request again after a 408.
    case Code::kStorage:
      return 507;
    default:
      return 409;
  }
}

Result<void> HttpExchange::ReadHead() {
  const Deadline deadline = DeadlineAfter(std::min(kTimeForHead, stream_.patience()));
  while (true) {
    BH_ASSIGN(const bool whole, parser_.ParseHead(input_));
    if (whole) return {};
    BH_TRY(stream_.Read(input_, deadline));
  }
}

std::optional<std::string> HttpExchange::Header(std::string_view name) const {
  std::optional<std::string> value;
  for (const egress::Field& field : head().fields) {
    if (topologies::LowerCase(field.name) == name)
      value = value ? *value + ',' + field.value : field.value;
  }
  return value;
}

std::vector<std::string> HttpExchange::Cookies(std::string_view name) const {
  const std::string all = Header("cookie").value_or("");
  const std::string prefix = Format("{}=", name);
  std::vector<std::string> values;
  for (std::string_view cookie : Split(all, ';')) {
    if (cookie.starts_with(' ')) cookie.remove_prefix(1);
    if (cookie.starts_with(prefix)) values.emplace_back(cookie.substr(prefix.size()));
  }
  return values;
}

Result<std::string> HttpExchange::ReadPiece() {
  if (!std::exchange(invited_, true) && !parser_.done() && Header("expect")) {
    BH_TRY(stream_.Write("HTTP/1.1 100 Continue\r\n\r\n"));
  }
  while (true) {
    BH_ASSIGN(std::string piece, parser_.ParseBody(input_));
    if (!piece.empty() || parser_.done()) return piece;
    BH_TRY(stream_.Read(input_, DeadlineAfter(stream_.patience())));
  }
}

Result<std::string> HttpExchange::ReadBody(uint64_t limit) {
  std::string body;
  while (std::max<uint64_t>(body.size(), head().length.value_or(0)) <= limit) {
    BH_ASSIGN(const std::string piece, ReadPiece());
    if (piece.empty()) return body;
    body += piece;
  }
  return Fail(Code::kTooLarge, "a request holds {} (--max-request); upload an artifact instead",
              FormatSize(limit));
}

void HttpExchange::AddHeader(std::string_view name, std::string_view value) {
  headers_.append(name).append(": ").append(value).append("\r\n");
}

std::string HttpExchange::ResponseHead(int status, std::optional<uint64_t> length) {
  status_ = status;
  has_content_ = head().method != "HEAD" && status != 204 && status != 304;
  chunked_ = !length && has_content_ && head().http11;
  keeps_alive_ = head().keep_alive && head().http11 && parser_.done();
  if (length && status != 204) AddHeader("Content-Length", std::to_string(*length));
  if (chunked_) AddHeader("Transfer-Encoding", "chunked");
  if (!keeps_alive_) AddHeader("Connection", "close");
  return Format("HTTP/1.1 {} \r\n{}\r\n", status, headers_);
}

Result<void> HttpExchange::Respond(int status, std::string_view type, std::string_view body) {
  if (!type.empty()) AddHeader("Content-Type", type);
  std::string response = ResponseHead(status, body.size());
  if (has_content_) response += body;
  BH_TRY(stream_.Write(response));
  return End();
}

Result<void> HttpExchange::RespondJson(int status, std::string_view json) {
  return Respond(status, "application/json", json);
}

Result<void> HttpExchange::Refuse(int status, std::string_view code, std::string_view message) {
  return RespondJson(status,
                     cli::ToJson(ErrorResponse{{{std::string(code), std::string(message)}}}));
}

Result<void> HttpExchange::Refuse(const Error& error) {
  return Refuse(StatusOf(error.code), CodeName(error.code), error.message);
}

Result<void> HttpExchange::Begin(int status, std::optional<uint64_t> length) {
  return stream_.Write(ResponseHead(status, length));
}

Result<void> HttpExchange::BeginDownload(std::string_view name, std::optional<uint64_t> length) {
  AddHeader("Content-Type", "application/octet-stream");
  AddHeader("Content-Disposition",
            "attachment; filename*=UTF-8''" + PercentEncode(Printable(FirstBytes(name, 255))));
  AddHeader("Content-Security-Policy", "sandbox; default-src 'none'");
  return Begin(200, length);
}

Result<void> HttpExchange::Write(std::string_view piece) {
  if (!has_content_) return {};
  if (!chunked_) return stream_.Write(piece);
  std::string chunk;
  egress::AppendChunk(chunk, piece);
  return stream_.Write(chunk);
}

Result<void> HttpExchange::End() {
  if (chunked_) BH_TRY(stream_.Write(egress::kLastChunk));
  ended_ = true;
  return {};
}

}  // namespace bulkhead::web
