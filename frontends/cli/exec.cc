#include "frontends/cli/commands.h"
#include "frontends/cli/exec_streams.h"
#include "frontends/cli/raw_terminal.h"
#include "protocol/link/words.h"

namespace bulkhead::cli {
namespace {

Result<int> Exec(const Arguments& arguments) {
  if (arguments.Has("--detach") && arguments.Has("--tty")) {
    return Error{Code::kInvalid, "--detach cannot be used with --tty"};
  }
  control::Exec call{.argv = supervisor::AsBytes(arguments.List("CMD"))};
  BH_ASSIGN(call.kill_after_ms, arguments.FindDuration("--timeout"));
  if (arguments.Has("--detach")) call.detach = true;
  if (arguments.Has("--tty")) call.terminal = DescribeTerminal();
  return Relay(arguments, std::move(call));
}

}  // namespace

Command ExecCommand() {
  using P = Parameter;
  return {.name = "exec",
          .summary = "Run a command in an agent's sandbox",
          .details =
              "Passes on stdin, stdout, stderr and the exit code. If the agent is not running, "
              "the command gets a new sandbox over its volume. It is killed when this one ends, "
              "unless it is detached.",
          .example =
              "bulkhead exec review coder -- ls -l\n"
              "bulkhead exec review coder --detach -- python3 -m http.server 8000\n"
              "bulkhead exec review --message m1-7 -- cat build.log",
          .parameters = RelayParameters({
              P::Option("--timeout", "D", "Then kill it and all that it started, and exit 4"),
              P::Flag("--detach", "Leave it running with the agent, printing to the agent's log"),
              P::Flag("-t,--tty", "Give it a terminal"),
              P::Trailing("CMD", "The command and its arguments"),
          }),
          .run = Exec};
}

}  // namespace bulkhead::cli
