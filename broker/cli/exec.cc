#include <unistd.h>

#include "agentlink/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "broker/cli/commands.h"
#include "broker/cli/connect.h"
#include "broker/control/calls.h"

namespace bulkhead::cli {
namespace {

using agentlink::CallId;
using agentlink::Channel;

// Passes stdin to a command, a piece at a time, so that one that does not read holds it back.
class Input {
 public:
  Input(Channel& channel, std::string exec) : channel_(channel), exec_(std::move(exec)) {}

  // What to wait on, besides the channel.
  std::span<const int> wake() const { return std::span(&kFd, write_ || ended_ ? 0 : 1); }

  void Pass() {
    std::string piece(64 * kKiB, '\0');
    const ssize_t count = read(kFd, piece.data(), piece.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (count < 0) NoteError(FailErrno("cannot read stdin"));
    ended_ = count <= 0;
    piece.resize(ended_ ? 0 : count);
    write_ = channel_.Start(control::ExecWrite{exec_, {std::move(piece)}, ended_});
  }

  // A refusal means that the command takes no more, and its exit code will tell the rest.
  void Taken(const agentlink::Answered& answered) {
    write_.reset();
    ended_ |= answered.failure.has_value();
  }

 private:
  static constexpr int kFd = STDIN_FILENO;

  Channel& channel_;
  std::string exec_;
  std::optional<CallId> write_;
  bool ended_ = false;
};

Result<int> Relay(Channel& channel, const std::string& exec) {
  Input input(channel, exec);
  BodyPrinter out;
  const bool err_is_terminal = isatty(STDERR_FILENO) == 1;
  CallId reading = channel.Start(control::ExecRead{exec});
  while (true) {
    BH_ASSIGN(const std::optional<agentlink::Answered> answered, channel.Next({}, input.wake()));
    if (!answered) {
      input.Pass();
    } else if (answered->call != reading) {
      input.Taken(*answered);
    } else {
      BH_ASSIGN(const auto output, answered->As<control::ExecRead::Answer>());
      BH_TRY(out.Write(output.out.data));
      const std::string& err = output.err.data;
      BH_TRY(WriteAll(STDERR_FILENO, err_is_terminal ? PrintableLines(err) : err));
      if (output.exit_code) {
        BH_TRY(out.End());
        return *output.exit_code;
      }
      reading = channel.Start(control::ExecRead{exec});
    }
  }
}

Result<int> Exec(const Arguments& arguments) {
  control::Exec call{.agent = arguments.Find("AGENT")};
  BH_ASSIGN(call.message, arguments.FindId("--message"));
  if (call.agent.has_value() == call.message.has_value()) {
    return Error{Code::kInvalid, "give either AGENT or --message, and then -- and the command"};
  }
  for (const std::string& word : arguments.List("CMD")) call.argv.push_back({word});
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto started, channel->Call(call));
  return Relay(*channel, started.exec);
}

}  // namespace

Command ExecCommand() {
  return {.name = "exec",
          .summary = "Run a command in an agent's sandbox",
          .details =
              "Passes on stdin, stdout, stderr and the exit code. If the agent is not running, "
              "the command gets a new sandbox over its volume. It is killed when this one ends.",
          .example =
              "bulkhead exec review coder -- ls -l\n"
              "bulkhead exec review --message m1-7 -- cat build.log",
          .parameters = {SessionParameter(),
                         Parameter::Positional("AGENT", "The agent or instance").Optional(),
                         Parameter::Option("--message", "ID",
                                           "The volume of the life that last held it"),
                         Parameter::Trailing("CMD", "The command and its arguments")},
          .run = Exec};
}

}  // namespace bulkhead::cli
