// The commands `exec` and `shell`, which run a command in an agent's sandbox.

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/command.h"
#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/sandbox_calls.h"
#include "protocol/link/command_io.h"

namespace bulkhead::cli {
namespace {

// The terminal on stdin, in raw mode: every key goes to a command in a sandbox. Its modes come back
// when this is destroyed, and before any signal that can be caught ends the process. One at a time.
class RawTerminal {
 public:
  static Result<std::unique_ptr<RawTerminal>> Enter();
  RawTerminal() = default;
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal();

  // Readable when the window has changed size, until TakeResize.
  int resized() const { return resized_.get(); }
  bool TakeResize() const;

  // Call if the command ended by itself, and so has undone what it asked of the terminal. Otherwise
  // the destructor leaves the alternate screen, shows the cursor and so on.
  void LeaveTidy() { tidy_ = true; }

 private:
  Fd resized_;
  bool tidy_ = false;
};

constexpr std::array kFatalSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGABRT,
                                      SIGSEGV, SIGALRM, SIGUSR1, SIGUSR2};
// Plain text on the main screen, with a cursor, and no reports of the mouse, focus or pasting.
constexpr std::string_view kTidyUp =
    "\x1b[0m\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?2004l\r\n";

// For the signal handlers.
termios usual_modes;
termios raw_modes;
volatile sig_atomic_t resize_event = -1;

// Restores the terminal's modes. Unread input is dropped, since it may hold the terminal's answers
// to the command's queries.
void Restore(bool tidy) {
  if (!tidy && isatty(STDOUT_FILENO) == 1) {
    std::ignore = write(STDOUT_FILENO, kTidyUp.data(), kTidyUp.size());
  }
  tcflush(STDIN_FILENO, TCIFLUSH);
  tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
}

void Handle(int number, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

void OnFatal(int number) {
  const int saved = errno;
  Restore(false);
  Handle(number, SIG_DFL);
  raise(number);
  errno = saved;
}

void OnResize(int /*number*/) {
  const int saved = errno;
  eventfd_write(resize_event, 1);
  errno = saved;
}

// The user's shell had the terminal while this process was stopped.
void OnContinue(int number) {
  const int saved = errno;
  tcsetattr(STDIN_FILENO, TCSANOW, &raw_modes);
  errno = saved;
  OnResize(number);
}

// A signal that was ignored, as under nohup, stays so.
void HandleFatalSignals(void (*handler)(int)) {
  for (const int number : kFatalSignals) {
    struct sigaction old {};
    sigaction(number, nullptr, &old);
    if (old.sa_handler != SIG_IGN) Handle(number, handler);
  }
}

// The size and type of the user's terminal, or the usual ones if there is none.
supervisor::Terminal DescribeTerminal() {
  supervisor::Terminal terminal{.term = "xterm"};
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) {
    winsize window{};
    if (ioctl(fd, TIOCGWINSZ, &window) != 0 || window.ws_row == 0 || window.ws_col == 0) continue;
    terminal.size = {window.ws_row, window.ws_col};
    break;
  }
  const char* term = std::getenv("TERM");
  if (term != nullptr && *term != '\0' && IsUtf8(term)) terminal.term = term;
  return terminal;
}

Result<std::unique_ptr<RawTerminal>> RawTerminal::Enter() {
  Fd resized(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK));  // It may have changed already.
  if (!resized || tcgetattr(STDIN_FILENO, &usual_modes) != 0) {
    return FailErrno("cannot use the terminal");
  }
  raw_modes = usual_modes;
  cfmakeraw(&raw_modes);
  resize_event = resized.get();
  auto terminal = std::make_unique<RawTerminal>();
  terminal->resized_ = std::move(resized);
  HandleFatalSignals(OnFatal);
  Handle(SIGWINCH, OnResize);
  Handle(SIGCONT, OnContinue);
  if (tcsetattr(STDIN_FILENO, TCSADRAIN, &raw_modes) != 0) {
    return FailErrno("cannot use the terminal");
  }
  return terminal;
}

RawTerminal::~RawTerminal() {
  Handle(SIGWINCH, SIG_DFL);
  Handle(SIGCONT, SIG_DFL);
  Restore(tidy_);
  HandleFatalSignals(SIG_DFL);
}

bool RawTerminal::TakeResize() const {
  eventfd_t count = 0;
  return eventfd_read(resized_.get(), &count) == 0;
}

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

// Prints a command's output. Only a command that was given a terminal may drive the user's.
class OutputPump {
 public:
  explicit OutputPump(bool has_terminal) : has_terminal_(has_terminal) {}

  Result<void> Write(const Page& page) {
    BH_TRY(has_terminal_ ? Print(page.out.data) : out_.Write(page.out.data));
    if (!has_terminal_) return WriteError(page.err.data);
    // With a terminal, stderr has only Bulkhead's notices. They are printed at the end, since raw
    // mode would garble them.
    notices_ += FirstBytes(page.err.data, 4 * kKiB - notices_.size());
    return {};
  }

  Result<void> End() {
    BH_TRY(out_.End());
    return WriteError(notices_);
  }

 private:
  Result<void> WriteError(const std::string& text) const {
    return WriteAll(STDERR_FILENO, err_is_terminal_ ? PrintableLines(text) : text);
  }

  bool has_terminal_;
  bool err_is_terminal_ = isatty(STDERR_FILENO) == 1;
  BodyPrinter out_;
  std::string notices_;
};

// Passes input and output until the command exits, and returns the last page of output.
Result<Page> PumpStreams(Channel& channel, const std::string& exec, const control::Exec& call,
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

// Runs `call` in the sandbox that AGENT or --message names, joined to this process's standard
// streams, and returns its exit code.
Result<int> RunInSandbox(const Arguments& arguments, control::Exec call) {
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
  BH_ASSIGN(const Page last, PumpStreams(*channel, started.exec, call, output));
  BH_TRY(output.End());
  if (last.timed_out && call.kill_after_ms) {
    return Fail(Code::kTimeout, "the command was killed after {}, with all that it had started",
                FormatDuration(*call.kill_after_ms));
  }
  return last.exit_code.value_or(0);
}

// Returns the parameters SESSION, AGENT and --message, followed by `more`.
std::vector<Parameter> SandboxParameters(std::initializer_list<Parameter> more) {
  std::vector<Parameter> parameters = {
      SessionParameter(), Parameter::Positional("AGENT", "The agent or instance").Optional(),
      Parameter::Option("--message", "ID", "The volume of the life that last held it")};
  parameters.insert(parameters.end(), more);
  return parameters;
}

Result<int> Exec(const Arguments& arguments) {
  if (arguments.Has("--detach") && arguments.Has("--tty")) {
    return Error{Code::kInvalid, "--detach cannot be used with --tty"};
  }
  control::Exec call{.argv = supervisor::AsBytes(arguments.List("CMD"))};
  BH_ASSIGN(call.kill_after_ms, arguments.FindDuration("--timeout"));
  if (arguments.Has("--detach")) call.detach = true;
  if (arguments.Has("--tty")) call.terminal = DescribeTerminal();
  return RunInSandbox(arguments, std::move(call));
}

Result<int> Shell(const Arguments& arguments) {
  control::Exec call{.shell = true};
  if (isatty(STDIN_FILENO) == 1) call.terminal = DescribeTerminal();
  return RunInSandbox(arguments, std::move(call));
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
          .parameters = SandboxParameters({
              P::Option("--timeout", "D", "Then kill it and all that it started, and exit 4"),
              P::Flag("--detach", "Leave it running with the agent, printing to the agent's log"),
              P::Flag("-t,--tty", "Give it a terminal"),
              P::Trailing("CMD", "The command and its arguments"),
          }),
          .run = Exec};
}

Command ShellCommand() {
  return {.name = "shell",
          .summary = "Open a shell in an agent's sandbox",
          .details =
              "It is bash, or else sh, on a terminal of its own; when stdin is not a terminal, it "
              "reads a script from there. If the agent is not running, the shell gets a new "
              "sandbox over its volume. Exits with the shell's code.",
          .example = "bulkhead shell review coder\nbulkhead shell review --message m1-7",
          .parameters = SandboxParameters({}),
          .run = Shell};
}

}  // namespace bulkhead::cli
