#include "frontends/cli/exec_streams.h"

#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/connect.h"
#include "frontends/cli/raw_terminal.h"

namespace bulkhead::cli {
namespace {

using agentlink::CallId;
using agentlink::Channel;
using Page = control::ExecRead::Answer;

// Passes stdin to a command, a piece at a time, so that one that does not read holds it back.
class InputPump {
 public:
  InputPump(Channel& channel, std::string exec, bool wanted)
      : channel_(channel), exec_(std::move(exec)), ended_(!wanted) {}

  bool has_room() const { return !write_ && !ended_; }

  void Pass() {
    pollfd waiting{STDIN_FILENO, POLLIN, 0};
    if (!has_room() || poll(&waiting, 1, 0) <= 0) return;
    std::string piece(64 * kKiB, '\0');
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (count < 0 && errno != EBADF) NoteError(FailErrno("cannot read stdin"));
    ended_ = count <= 0;
    piece.resize(ended_ ? 0 : count);
    write_ = channel_.Start(control::ExecWrite{exec_, {std::move(piece)}, ended_});
  }

  // A refusal means that the command takes no more, and its exit code will tell the rest.
  void Take(const agentlink::Answered& answered) {
    if (answered.call != write_) return;
    write_.reset();
    ended_ |= answered.failure.has_value();
  }

 private:
  Channel& channel_;
  std::string exec_;
  std::optional<CallId> write_;
  bool ended_;
};

// Only a command that was given a terminal may drive the user's.
class OutputPump {
 public:
  explicit OutputPump(bool has_terminal) : has_terminal_(has_terminal) {}

  Result<void> Write(const Page& page) {
    BH_TRY(has_terminal_ ? Print(page.out.data) : out_.Write(page.out.data));
    if (!has_terminal_) return WriteError(page.err.data);
    // These are words about the command, which raw mode would garble.
    last_words_ += FirstBytes(page.err.data, 4 * kKiB - last_words_.size());
    return {};
  }

  Result<void> End() {
    BH_TRY(out_.End());
    return WriteError(last_words_);
  }

 private:
  Result<void> WriteError(const std::string& text) const {
    return WriteAll(STDERR_FILENO, err_is_terminal_ ? PrintableLines(text) : text);
  }

  bool has_terminal_;
  bool err_is_terminal_ = isatty(STDERR_FILENO) == 1;
  BodyPrinter out_;
  std::string last_words_;
};

// Gives the last page.
Result<Page> Carry(Channel& channel, const std::string& exec, const control::Exec& call,
                   OutputPump& output) {
  std::unique_ptr<RawTerminal> raw;
  if (call.terminal && isatty(STDIN_FILENO) == 1) {
    BH_ASSIGN(raw, RawTerminal::Enter());
  }
  InputPump input(channel, exec, !call.detach);
  CallId reading = channel.Start(control::ExecRead{exec});
  while (true) {
    if (raw && raw->TakeResize()) channel.Start(control::ExecResize{exec, DescribeTerminal().size});
    input.Pass();
    std::vector<int> wake;
    if (input.has_room()) wake.push_back(STDIN_FILENO);
    if (raw) wake.push_back(raw->resized());
    BH_ASSIGN(const std::optional<agentlink::Answered> answered, channel.Next({}, wake));
    if (!answered) continue;
    input.Take(*answered);
    if (answered->call != reading) continue;
    BH_ASSIGN(Page page, answered->As<Page>());
    BH_TRY(output.Write(page));
    if (page.exit_code) {
      if (raw && page.exit_code != 128 + SIGKILL) raw->LeaveTidy();
      return page;
    }
    reading = channel.Start(control::ExecRead{exec});
  }
}

}  // namespace

Result<int> Relay(const Arguments& arguments, control::Exec call) {
  call.agent = arguments.Find("AGENT");
  BH_ASSIGN(call.message, OptionalId(arguments, "--message"));
  if (call.agent.has_value() == call.message.has_value()) {
    return Fail(Code::kInvalid, "give either AGENT or --message{}",
                call.shell ? "" : ", and then -- and the command");
  }
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto started, channel->Call(call));
  if (started.passing && call.terminal) {
    Note(Format("{} has no volume, so nothing done here is kept", call.agent.value_or("")));
  }
  OutputPump output(call.terminal.has_value());
  BH_ASSIGN(const Page last, Carry(*channel, started.exec, call, output));
  BH_TRY(output.End());
  if (last.timed_out && call.kill_after_ms) {
    return Fail(Code::kTimeout, "the command was killed after {}, with all that it had started",
                FormatDuration(*call.kill_after_ms));
  }
  return last.exit_code.value_or(0);
}

std::vector<Parameter> RelayParameters(std::initializer_list<Parameter> more) {
  std::vector<Parameter> parameters = {
      SessionParameter(), Parameter::Positional("AGENT", "The agent or instance").Optional(),
      Parameter::Option("--message", "ID", "The volume of the life that last held it")};
  parameters.insert(parameters.end(), more);
  return parameters;
}

}  // namespace bulkhead::cli
