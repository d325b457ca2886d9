#pragma once

// One client's bytes, in the clear or under TLS, for one thread. Nothing is queued: a write lasts
// until the kernel has it all, so a slow client holds up its own thread and no more.

#include <memory>
#include <span>
#include <string>

#include "agentlink/channel/transport.h"
#include "base/fd.h"

struct ssl_st;      // NOLINT(readability-identifier-naming): OpenSSL's.
struct ssl_ctx_st;  // NOLINT(readability-identifier-naming)

namespace bulkhead::web {

using agentlink::Deadline;
using agentlink::DeadlineAfter;

using TlsContext = std::shared_ptr<ssl_ctx_st>;
Result<TlsContext> LoadTls(const std::string& certificate, const std::string& key);

class ClientStream {
 public:
  // `socket` is non-blocking, and `tls` may be null.
  ClientStream(Fd socket, const TlsContext& tls, Duration patience);

  int fd() const { return socket_.get(); }
  Duration patience() const { return patience_; }

  // How many bytes there were, which may be none. Fails with kGone at the end.
  Result<size_t> ReadReady(std::span<char> space);
  // Appends at least one byte.
  Result<void> Read(std::string& input, Deadline deadline);
  // Fails once the client has taken nothing for patience().
  Result<void> Write(std::string_view bytes);

  bool HasHungUp() const;
  // Ends the output, and drops input for a moment: a close with some unread would reset the
  // connection, and the client might lose the answer.
  void Finish();

 private:
  Result<void> Await(int events, Deadline deadline);

  Fd socket_;
  std::shared_ptr<ssl_st> tls_;
  Duration patience_;
  bool broken_ = false;
};

}  // namespace bulkhead::web
