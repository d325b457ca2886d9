#pragma once

// What the broker and a supervisor say to each other over the stream link. A supervisor outlives
// the broker that started it, so frames and fields are only ever added, at the end; anything else
// needs a new kLinkVersion.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "agentlink/supervisor/stream.h"
#include "agentlink/wire/fields.h"
#include "agentlink/wire/values.h"
#include "base/time.h"
#include "base/units.h"

namespace bulkhead::supervisor {

inline constexpr uint32_t kLinkVersion = 1;

// The most data in one frame.
inline constexpr size_t kPiece = 64 * kKiB;
// What each side may send on a new channel before it needs Credit.
inline constexpr size_t kWindow = 256 * kKiB;

// The supervisor's first frame on each connection.
struct Hello {
  uint32_t version = 0;
  bool started = false;  // It has had Start.

  BH_FIELDS(version, started)
};

// Paths are as the supervisor sees them.
struct Start {
  std::vector<wire::Bytes> argv;  // Empty for an idle sandbox.
  std::map<std::string, std::string> env;
  std::string workspace;
  std::string socket;               // The agent's, for AGENTLINK_ENDPOINT.
  std::optional<std::string> seed;  // A folder to copy into the workspace first.

  BH_FIELDS(argv, env, workspace, socket, seed)
};

// The broker has kept the agent's output up to `offset`, so the supervisor may forget it. The
// first on a connection also says where to resume.
struct Kept {
  uint64_t offset = 0;

  BH_FIELDS(offset)
};

// Asks the supervisor to kill everything, and then send the rest of the output and Ended.
struct Stop {
  BH_FIELDS()
};

// The agent's program was started, or the sandbox is idle. Repeated on each connection.
struct Running {
  BH_FIELDS()
};

// The agent's output. `offset` counts the bytes of both streams before it.
struct Output {
  uint64_t offset = 0;
  Stream stream = Stream::kStdout;
  Instant at;
  wire::Bytes data;

  BH_FIELDS(offset, stream, at, data)
};

enum class Outcome { kExited, kSignalled, kNotStarted, kStopped };
BH_ENUM_NAMES(Outcome, "exited", "signalled", "not_started", "stopped")

// Follows the last output. Repeated on each connection.
struct Ended {
  Outcome outcome = Outcome::kStopped;
  uint8_t number = 0;  // The exit code, or the signal.
  std::string reason;  // Why it was not started.

  BH_FIELDS(outcome, number, reason)
};

// Opens a channel to a new command. Channels end with their connection.
struct OpenExec {
  uint64_t channel = 0;
  std::vector<wire::Bytes> argv;

  BH_FIELDS(channel, argv)
};

struct Data {
  uint64_t channel = 0;
  Stream stream = Stream::kStdin;
  wire::Bytes data;
  bool end = false;  // Of stdin.

  BH_FIELDS(channel, stream, data, end)
};

// The other side may send this much more Data.
struct Credit {
  uint64_t channel = 0;
  uint32_t bytes = 0;

  BH_FIELDS(channel, bytes)
};

// The last frame of a channel whose command has ended.
struct Exited {
  uint64_t channel = 0;
  uint8_t code = 0;  // 128 + N for signal N.

  BH_FIELDS(channel, code)
};

// Abandons a channel, and kills its command.
struct Close {
  uint64_t channel = 0;

  BH_FIELDS(channel)
};

// A frame's kind is its place in these lists.
using ToSupervisor = std::variant<Start, Kept, Stop, OpenExec, Data, Credit, Close>;
using ToBroker = std::variant<Hello, Running, Output, Ended, Data, Credit, Exited>;

}  // namespace bulkhead::supervisor
