#pragma once

// One connection to an agent's socket or the control socket: it reads ZMTP frames for a handler,
// and writes the answers in order.

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/process.h"
#include "broker/loop/loop.h"
#include "protocol/wire/zmtp.h"

namespace bulkhead::gate {

// Interprets one connection's frames. It is destroyed with the connection.
class FrameHandler {
 public:
  virtual ~FrameHandler() = default;

  virtual void OnFrame(std::string_view frame) = 0;
  // Called once all the frames that arrived together have been passed to OnFrame.
  virtual void OnLull() = 0;
  // Once this is true, no frame is passed on until Connection::Resume.
  virtual bool IsBusy() const = 0;
  virtual void OnClosed() = 0;
};

// The unsent bytes of all of one peer's connections.
struct OutputBudget {
  size_t limit = 0;
  size_t used = 0;
};

// The ROUTER's end of a ZMTP connection. It reads a few frames at each turn of the loop, and none
// while its peer is behind with reading, so one peer can neither stall the broker nor fill its
// memory.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, Fd socket, size_t max_frame, std::shared_ptr<OutputBudget> budget);
  ~Connection();

  // `closed` is called once, on a later turn of the loop than the handler's last call.
  void Serve(std::unique_ptr<FrameHandler> handler, std::function<void()> closed);
  // Tells the peer why it is not served, as soon as that is safe, and closes.
  void Refuse(Error why, std::function<void()> closed);

  ProcessId peer() const;
  // Names the peer when the socket only relays another one, so that the kernel does not know it.
  void SetPeer(const ProcessId& process) { peer_ = process; }

  // Queues a frame. Frames leave in order, at Flush. A `held` frame blocks itself and all behind it
  // until Release has been called for it. An empty frame is not sent.
  void Send(std::string_view frame, bool held = false);
  void Release(size_t count);
  void Flush();

  void Resume();
  // Reads what the peer has sent so far, and then closes.
  void Finish();
  // Closes now, and drops whatever is unsent. The handler is told on a later turn of the loop.
  void Abort();
  // Aborts, and does not call the `closed` callback, whose owner is going away.
  void Abandon();

 private:
  struct Queued {
    std::string bytes;
    bool held = false;
  };

  void Read();
  void Process();
  void ProcessLater(Loop::Place place);
  bool MayProcess() const;
  void Fail(const Error& why);
  void UpdateBudget();
  void KeepAliveWhileBusy();

  Loop& loop_;
  Fd socket_;
  std::optional<Watch> watch_;  // Empty once the connection is closed.
  wire::ZmtpStream stream_;
  std::shared_ptr<OutputBudget> budget_;
  std::unique_ptr<FrameHandler> handler_;
  std::function<void()> closed_;
  std::optional<Error> refusal_;
  std::optional<ProcessId> peer_;
  std::optional<Timer> keep_alive_;

  std::string out_;  // The bytes that may be written now, from `out_begin_` on.
  size_t out_begin_ = 0;
  std::deque<Queued> queued_;  // The frames that must wait. The first is held.
  size_t queued_bytes_ = 0;
  size_t unsent_ = 0;

  bool paused_ = false;    // No read is pending, and no call of Process is posted.
  int slices_ = 0;         // How many time slices the present turn has used up.
  bool is_heavy_ = false;  // The last turn was long, so quiet connections go first next time.
  bool awaiting_room_ = false;
  bool peer_stopped_reading_ = false;  // What the peer has sent is still served.
};

}  // namespace bulkhead::gate
