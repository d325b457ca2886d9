#pragma once

// A listening Unix socket and its connections. Each peer has a socket of its own, so the socket on
// which a connection arrives says who is speaking.

#include <set>

#include "base/path.h"
#include "broker/gate/connection.h"

namespace bulkhead::gate {

class Listener {
 public:
  struct Options {
    fs::path path;
    mode_t mode = 0600;
    size_t max_frame = 0;
    size_t max_connections = SIZE_MAX;
    size_t max_unsent = SIZE_MAX;  // Over all connections. The one that passes it is closed.
    std::function<std::unique_ptr<FrameHandler>(Connection&)> make_handler;
    std::function<void()> on_count;  // The number of connections has changed.
  };

  static Result<std::unique_ptr<Listener>> Open(Loop& loop, Options options);
  Listener(Loop& loop, Options options, Fd socket);
  ~Listener();

  size_t connections() const { return connections_.size(); }

  // Serves a connection that the same peer made in another way, from `process` if that is given.
  void Admit(Fd socket, std::optional<ProcessId> process = std::nullopt);

  // Takes no more connections, reads all that has been sent on those there are, and closes them.
  // `done` runs on a later turn of the loop, unless the listener is destroyed first.
  void Drain(std::function<void()> done);
  // Closes the connections that there are, and drops what they have sent.
  void AbortConnections();

 private:
  // Returns false when nobody was waiting.
  bool AcceptOne();
  void AwaitConnection();
  void Forget(const std::shared_ptr<Connection>& connection);
  void FinishIfDrained();

  Loop& loop_;
  Options options_;
  Fd socket_;
  std::optional<Watch> watch_;
  Timer timer_;
  std::shared_ptr<OutputBudget> budget_;
  std::set<std::shared_ptr<Connection>> connections_;
  std::set<std::shared_ptr<Connection>> refused_;
  std::function<void()> drained_;
};

}  // namespace bulkhead::gate
