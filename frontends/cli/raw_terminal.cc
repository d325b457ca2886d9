#include "frontends/cli/raw_terminal.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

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

}  // namespace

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

}  // namespace bulkhead::cli
