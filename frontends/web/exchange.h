#pragma once

// The server's side of HTTP/1: reading one request, and writing its response.

#include <map>

#include "broker/egress/http.h"
#include "frontends/web/stream.h"

namespace bulkhead::web {

// A request's path and query, with their escapes undone.
struct Target {
  static Result<Target> Parse(std::string_view text);

  std::vector<std::string> path;
  std::map<std::string, std::string> query;
};

int StatusOf(Code code);

class HttpExchange {
 public:
  // `input` is what has been read from `stream` and not yet used.
  HttpExchange(ClientStream& stream, std::string& input) : stream_(stream), input_(input) {}

  ClientStream& stream() { return stream_; }
  std::string& input() { return input_; }

  Result<void> ReadHead();
  const egress::Head& head() const { return parser_.head(); }
  // `name` is in lower case. A repeated header has its values joined by commas.
  std::optional<std::string> Header(std::string_view name) const;
  std::vector<std::string> Cookies(std::string_view name) const;

  // The next piece of the body, which is empty only at its end.
  Result<std::string> ReadPiece();
  Result<std::string> ReadBody(uint64_t limit);

  // The name and the value must be checked or escaped first, if they come from a stranger.
  void AddHeader(std::string_view name, std::string_view value);

  Result<void> Respond(int status, std::string_view type, std::string_view body);
  Result<void> RespondJson(int status, std::string_view json);
  Result<void> Refuse(int status, std::string_view code, std::string_view message);
  Result<void> Refuse(const Error& error);

  // A response in pieces. One that is not ended is cut off, so the client can tell.
  Result<void> Begin(int status, std::optional<uint64_t> length);
  Result<void> Write(std::string_view piece);
  Result<void> End();
  // Begins a response of an agent's bytes, which a browser will only save.
  Result<void> BeginDownload(std::string_view name, std::optional<uint64_t> length);

  // For a response that something else writes.
  void NoteUpgrade() { status_ = 101; }

  int status() const { return status_; }  // 0 until a response has begun.
  bool can_go_on() const { return ended_ && keeps_alive_; }

 private:
  std::string ResponseHead(int status, std::optional<uint64_t> length);

  ClientStream& stream_;
  std::string& input_;
  egress::Parser parser_{egress::Parser::Kind::kRequest};
  std::string headers_;
  int status_ = 0;
  bool invited_ = false;  // To send its body.
  bool has_content_ = true;
  bool chunked_ = false;
  bool keeps_alive_ = false;
  bool ended_ = false;
};

}  // namespace bulkhead::web
