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

#include "base/time.h"
#include "base/units.h"
#include "protocol/link/command_io.h"
#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::supervisor {

inline constexpr uint32_t kLinkVersion = 1;

// The most data in one frame.
inline constexpr size_t kPiece = 64 * kKiB;
// What each side may send on a new channel before it needs Credit.
inline constexpr size_t kWindow = 256 * kKiB;
// The channels that a supervisor opens are numbered from here, and the broker's from 1.
inline constexpr uint64_t kFirstAccepted = uint64_t{1} << 62;
// Those of them that are to the agent's socket, from here.
inline constexpr uint64_t kFirstCalling = uint64_t{1} << 63;
// How many of either sort may be open.
inline constexpr size_t kMostAccepted = 256;

// The supervisor's first frame on each connection.
struct Hello {
  uint32_t version = 0;
  bool started = false;              // It has had Start.
  std::optional<uint32_t> detached;  // As in DetachedCount.

  BH_FIELDS(version, started, detached)
};

// Paths are as the supervisor sees them.
struct Start {
  std::vector<wire::Bytes> argv;  // Empty for an idle sandbox.
  std::map<std::string, std::string> env;
  std::string workspace;
  std::string working_folder;
  std::string socket;               // The agent's, for AGENTLINK_ENDPOINT.
  std::optional<std::string> seed;  // A folder to copy into the workspace first.
  std::vector<uint16_t> ports;      // To listen on, on loopback.
  // That loopback is the host's, so `ports` must refuse the host's other users.
  std::optional<bool> shared_loopback;

  BH_FIELDS(argv, env, workspace, working_folder, socket, seed, ports, shared_loopback)
};

// The broker has kept the agent's output up to `offset`, so the supervisor may forget it. The
// first on a connection also says where to resume.
struct Kept {
  uint64_t offset = 0;
  std::optional<bool> count_detached;  // Asks for DetachedCount, which older brokers do not know.

  BH_FIELDS(offset, count_detached)
};

// Asks the supervisor to kill everything, and then send the rest of the output and AgentEnded.
struct StopAgent {
  BH_FIELDS()
};

// The agent's program was started, or the sandbox is idle. Repeated on each connection.
struct AgentRunning {
  BH_FIELDS()
};

// The agent's output. `offset` counts the bytes of both streams before it.
struct AgentOutput {
  uint64_t offset = 0;
  StdStream stream = StdStream::kStdout;
  Instant at;
  wire::Bytes data;

  BH_FIELDS(offset, stream, at, data)
};

enum class AgentOutcome { kExited, kSignalled, kNotStarted, kStopped };
BH_ENUM_NAMES(AgentOutcome, "exited", "signalled", "not_started", "stopped")

// Follows the last output. Repeated on each connection.
struct AgentEnded {
  AgentOutcome outcome = AgentOutcome::kStopped;
  uint8_t number = 0;  // The exit code, or the signal.
  std::string reason;  // Why it was not started.

  BH_FIELDS(outcome, number, reason)
};

// Opens a channel to a new command. Channels end with their connection.
struct OpenExec {
  uint64_t channel = 0;
  std::vector<wire::Bytes> argv;  // Empty for a shell.
  std::optional<Terminal> terminal;
  std::optional<Duration> timeout_ms;
  // The command's output joins the agent's, and the channel ends once it has started.
  bool detach = false;

  BH_FIELDS(channel, argv, terminal, timeout_ms, detach)
};

// How many detached commands run. Sent when that changes.
struct DetachedCount {
  uint32_t commands = 0;

  BH_FIELDS(commands)
};

struct Resize {
  uint64_t channel = 0;
  WindowSize size;

  BH_FIELDS(channel, size)
};

// Opens a channel to a server on the sandbox's loopback. Dialed answers it.
struct DialPort {
  uint64_t channel = 0;
  uint16_t port = 0;

  BH_FIELDS(channel, port)
};

struct Dialed {
  uint64_t channel = 0;
  std::optional<std::string> error;  // Ends the channel.

  BH_FIELDS(channel, error)
};

// Opens a channel to a client that has connected to one of Start::ports.
struct Accepted {
  uint64_t channel = 0;
  uint16_t port = 0;

  BH_FIELDS(channel, port)
};

struct Data {
  uint64_t channel = 0;
  StdStream stream = StdStream::kStdin;  // Of a command.
  wire::Bytes data;
  bool end = false;  // Of stdin, or of this direction of a connection.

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
  bool timed_out = false;

  BH_FIELDS(channel, code, timed_out)
};

// Abandons a command's channel, and kills the command. On a connection's channel it is the last
// frame of each side, and the channel is open until both have sent it.
struct Close {
  uint64_t channel = 0;

  BH_FIELDS(channel)
};

// The rest are for remote boxes alone.

// Opens a channel, as Accepted does, to a client that has connected to the agent's socket.
struct Calling {
  uint64_t channel = 0;
  uint32_t caller = 0;  // Numbers its process, or is 0.

  BH_FIELDS(channel, caller)
};

// Asks for Departed once that caller's process has ended, which may be so already.
struct Await {
  uint32_t caller = 0;

  BH_FIELDS(caller)
};

struct Departed {
  uint32_t caller = 0;

  BH_FIELDS(caller)
};

// Opens a connection's channel that carries the trees of tree_stream.h. Before Start, the broker
// sends the workspace, the home and its kit, and is answered with kTaken or an error's text. After
// Ended, the first two come `back`.
struct Transfer {
  static constexpr std::string_view kTaken = "ok";

  uint64_t channel = 0;
  bool back = false;
  std::string workspace;
  std::string home;
  std::vector<std::string> excluded;  // Paths that are no part of either.

  BH_FIELDS(channel, back, workspace, home, excluded)
};

// A frame's kind is its place in these lists.
using ToSupervisor = std::variant<Start, Kept, StopAgent, OpenExec, Data, Credit, Close, Resize,
                                  DialPort, Await, Transfer>;
using ToBroker = std::variant<Hello, AgentRunning, AgentOutput, AgentEnded, Data, Credit, Exited,
                              Close, Dialed, Accepted, Calling, Departed, DetachedCount>;

}  // namespace bulkhead::supervisor
