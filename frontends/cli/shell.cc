#include <unistd.h>

#include "frontends/cli/commands.h"
#include "frontends/cli/exec_streams.h"
#include "frontends/cli/raw_terminal.h"

namespace bulkhead::cli {
namespace {

Result<int> Shell(const Arguments& arguments) {
  control::Exec call{.shell = true};
  if (isatty(STDIN_FILENO) == 1) call.terminal = DescribeTerminal();
  return Relay(arguments, std::move(call));
}

}  // namespace

Command ShellCommand() {
  return {.name = "shell",
          .summary = "Open a shell in an agent's sandbox",
          .details =
              "It is bash, or else sh, on a terminal of its own; when stdin is not a terminal, it "
              "reads a script from there. If the agent is not running, the shell gets a new "
              "sandbox over its volume. Exits with the shell's code.",
          .example = "bulkhead shell review coder\nbulkhead shell review --message m1-7",
          .parameters = RelayParameters({}),
          .run = Shell};
}

}  // namespace bulkhead::cli
