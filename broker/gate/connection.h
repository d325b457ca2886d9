#pragma once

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

// What makes sense of one connection's frames. It is destroyed with the connection.
class FrameHandler {
 public:
  virtual ~FrameHandler() = default;

  virtual void OnFrame(std::string_view frame) = 0;
  // The frames that came together have all been given.
  virtual void OnLull() = 0;
  virtual bool IsBusy() const = 0;  // Gives it no frame until Connection::Resume.
  virtual void OnClosed() = 0;
};

// The unsent bytes of all of one peer's connections.
struct OutputBudget {
  size_t limit = 0;
  size_t used = 0;
};

// The ROUTER's end of a ZMTP connection. It reads a few frames at a turn of the loop, and none
// while its peer is behind with reading, so one peer can neither stall nor swell the broker.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, Fd socket, size_t max_frame, std::shared_ptr<OutputBudget> budget);
  ~Connection();

  // `closed` is called once, on a later turn of the loop than the handler's last call.
  void Serve(std::unique_ptr<FrameHandler> handler, std::function<void()> closed);
  // Tells the peer why it is not served, as soon as that is safe, and closes.
  void Refuse(Error why, std::function<void()> closed);

  ProcessId peer() const;
  // For a socket that only carries another, whose process the kernel does not know.
  void SetPeer(const ProcessId& process) { peer_ = process; }

  // Frames leave in order, at Flush. One that is `held` stops itself and all behind it until
  // Release has been called for it. An empty frame is not sent.
  void Send(std::string_view frame, bool held = false);
  void Release(size_t count);
  void Flush();

  void Resume();
  // Reads what the peer has sent so far, and then closes.
  void Finish();
  // Closes now, with whatever is unsent. The handler hears of it later.
  void Abort();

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
  void Account();
  void ShowLifeWhileBusy();

  Loop& loop_;
  Fd socket_;
  std::optional<Watch> watch_;  // Nothing once closed.
  wire::ZmtpStream stream_;
  std::shared_ptr<OutputBudget> budget_;
  std::unique_ptr<FrameHandler> handler_;
  std::function<void()> closed_;
  std::optional<Error> refusal_;
  std::optional<ProcessId> peer_;
  std::optional<Timer> sign_of_life_;

  std::string out_;  // May be written.
  size_t out_begin_ = 0;
  std::deque<Queued> queued_;  // The first is held.
  size_t queued_bytes_ = 0;
  size_t accounted_ = 0;

  bool paused_ = false;  // Neither reading nor about to.
  int slices_ = 0;       // That this turn has used up.
  bool bulky_ = false;   // Its last turn was long, so quiet connections go ahead of its next.
  bool awaiting_room_ = false;
  bool deaf_ = false;  // The peer reads no more, though what it sent still counts.
};

}  // namespace bulkhead::gate
