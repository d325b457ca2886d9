#pragma once

// The control API's calls that reach into a sandbox. Commands and connections belong to the control
// connection that opened them, and end with it.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/link/command_io.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

// Starts a command in an agent's sandbox, or in a new one over its volume if it is not running.
struct Exec {
  static constexpr wire::Operation kOp{"exec"};
  struct Answer {
    std::string exec;
    bool passing = false;  // The agent has no volume, so this one goes when the command ends.

    BH_FIELDS(exec, passing)
  };

  std::optional<std::string> agent;
  std::optional<wire::MessageId> message;  // The volume of the life that last held it.
  std::vector<wire::Bytes> argv;
  std::optional<bool> shell;  // In place of `argv`: bash, or else sh.
  std::optional<supervisor::Terminal> terminal;
  std::optional<Duration> kill_after_ms;  // Kills it, and every process that came of it.
  // The command belongs to the agent's life and prints to its log. `exec_read` then tells only
  // whether it started.
  std::optional<bool> detach;

  BH_FIELDS(agent, message, argv, shell, terminal, kill_after_ms, detach)
};

// Answers once the input has been taken. One at a time.
struct ExecWrite {
  static constexpr wire::Operation kOp{.name = "exec_write", .needs = wire::CallNeeds::kNothing};
  using Answer = wire::Empty;

  std::string exec;
  wire::Bytes data;
  bool end = false;

  BH_FIELDS(exec, data, end)
};

// Waits for output, or for the command to end. One at a time.
struct ExecRead {
  static constexpr wire::Operation kOp{.name = "exec_read", .needs = wire::CallNeeds::kNothing};
  struct Answer {
    wire::Bytes out;
    wire::Bytes err;
    std::optional<int32_t> exit_code;  // With the last output; 128 + N for signal N.
    bool timed_out = false;

    BH_FIELDS(out, err, exit_code, timed_out)
  };

  std::string exec;

  BH_FIELDS(exec)
};

struct ExecResize {
  static constexpr wire::Operation kOp{.name = "exec_resize", .needs = wire::CallNeeds::kNothing};
  using Answer = wire::Empty;

  std::string exec;
  supervisor::WindowSize size;

  BH_FIELDS(exec, size)
};

// Fails as `dial` would for an agent that is unknown or not running.
struct DialCheck {
  static constexpr wire::Operation kOp{"dial_check"};
  struct Answer {
    bool on_host = false;  // Its loopback is the host's.

    BH_FIELDS(on_host)
  };

  std::string agent;

  BH_FIELDS(agent)
};

// Connects to a server on the loopback of a running agent's sandbox.
struct Dial {
  static constexpr wire::Operation kOp{"dial"};
  struct Answer {
    std::string connection;

    BH_FIELDS(connection)
  };

  std::string agent;
  uint16_t port = 0;

  BH_FIELDS(agent, port)
};

// Answers once the data has been taken, and fails if the server takes no more. One at a time.
struct DialWrite {
  static constexpr wire::Operation kOp{.name = "dial_write", .needs = wire::CallNeeds::kNothing};
  using Answer = wire::Empty;

  std::string connection;
  wire::Bytes data;
  bool end = false;  // Of this direction.

  BH_FIELDS(connection, data, end)
};

// Waits for data. One at a time.
struct DialRead {
  static constexpr wire::Operation kOp{.name = "dial_read", .needs = wire::CallNeeds::kNothing};
  struct Answer {
    wire::Bytes data;  // Empty at the end of this direction.

    BH_FIELDS(data)
  };

  std::string connection;

  BH_FIELDS(connection)
};

// Every connection needs one. A read or write that waits fails.
struct DialClose {
  static constexpr wire::Operation kOp{.name = "dial_close", .needs = wire::CallNeeds::kNothing};
  using Answer = wire::Empty;

  std::string connection;

  BH_FIELDS(connection)
};

using SandboxCalls = std::tuple<Exec, ExecWrite, ExecRead, ExecResize, DialCheck, Dial, DialWrite,
                                DialRead, DialClose>;

}  // namespace bulkhead::control
