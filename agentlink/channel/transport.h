#pragma once

// What carries a Channel's frames to the broker, and the deadlines that bound its waits.

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/time.h"

namespace bulkhead::agentlink {

// An empty deadline never passes.
using Deadline = std::optional<std::chrono::steady_clock::time_point>;

Deadline DeadlineAfter(std::optional<Duration> timeout);
Deadline Earlier(Deadline a, Deadline b);
// The time until a deadline, rounded up and never negative: as a call's `timeout_ms`, and as
// poll(2) takes it.
std::optional<Duration> TimeLeft(Deadline deadline);
int MillisecondsUntil(Deadline deadline);

// Carries frames over one connection at a time, for one thread. It never reconnects or resends by
// itself: that takes knowing which calls were answered, which is Channel's job.
class Transport {
 public:
  enum class Event {
    kFrame,
    kWoken,   // The deadline passed, or one of `wake` is readable.
    kClosed,  // Every frame that came before the end has been returned.
  };

  virtual ~Transport() = default;

  // Drops the last connection, with all that was queued for it, and makes a new one. Fails with
  // kUnavailable when nobody listens.
  virtual Result<void> Connect() = 0;

  // Send, Flush and Receive need a connection. Send queues a frame and never waits.
  virtual void Send(std::string_view frame) = 0;
  // Waits until what is queued no longer needs this thread, or the connection ends.
  virtual void Flush(Deadline deadline) = 0;
  // Writes what is queued while it waits for the next frame.
  virtual Event Receive(std::string& frame, Deadline deadline, std::span<const int> wake) = 0;
};

// ZMTP straight on the socket: no thread, and it links statically. Target: agentlink_channel.
std::unique_ptr<Transport> DirectTransport(std::filesystem::path socket);

// A cppzmq DEALER. Target: agentlink_zmq.
std::unique_ptr<Transport> ZmqTransport(std::filesystem::path socket);

// The socket that $AGENTLINK_ENDPOINT names. Outside a sandbox, the error says so.
Result<std::filesystem::path> AgentSocket();

}  // namespace bulkhead::agentlink
