#include "agentlink/cli/serve/job.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "agentlink/cli/child.h"
#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/wire/calls.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;
using agentlink::Deadline;

constexpr size_t kTailSize = 2 * kKiB;
constexpr size_t kLargestPiece = 256 * kKiB;
// The hold is watched only after this long, so that a quick command costs no `watch_hold`.
constexpr Duration kWatchDelay{20};
// An unanswered call holds back the client's `done` mark, so a watch is made anew this often.
constexpr Duration kWatchPeriod{60'000};

// A file rather than a pipe, so that nobody waits for a command that does not read it.
Result<Fd> MakeStdin(const wire::Body& body) {
  Fd file(memfd_create("body", MFD_CLOEXEC));
  if (!file) return FailErrno("cannot keep the body");
  BH_TRY(WriteAll(file.get(), BodyText(body)));
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

Launch LaunchFor(const ServeOptions& options, const wire::Message& message,
                 const fs::path& folder) {
  Launch launch{.program = options.program,
                .argv = options.argv,
                .env = {{"AGENTLINK_MESSAGE", message.id.ToString()},
                        {"AGENTLINK_FROM", message.from},
                        {"AGENTLINK_ATTEMPT", std::to_string(message.attempt)},
                        {"AGENTLINK_IN", folder / "in"},
                        {"AGENTLINK_OUT", folder / "out"}},
                .own_session = true};
  // These are always set, so that a `serve` inside another's command inherits none of the outer
  // values.
  launch.env["AGENTLINK_REPLY_TO"] = message.reply_to ? message.reply_to->ToString() : "";
  launch.env["AGENTLINK_ERROR"] = PrintableLines(message.error.value_or(""));
  // A message with a lease cannot be deferred, since only one lease is renewed at a time.
  launch.env["AGENTLINK_DEFER"] = message.lease_ms ? "" : folder / kDeferFile;
  if (!options.cd) return launch;
  launch.folder = folder / "in";
  constexpr auto kTree = wire::ArtifactKind::kTree;
  if (std::ranges::count(message.artifacts, kTree, &wire::Attachment::kind) == 1) {
    launch.folder /= std::ranges::find(message.artifacts, kTree, &wire::Attachment::kind)->name;
  }
  launch.env["PWD"] = launch.folder;
  return launch;
}

class ServedJob {
 public:
  ServedJob(Channel& channel, const ServeOptions& options, const wire::Message& message,
            Capture* capture)
      : channel_(channel), message_(message.id), capture_(capture) {
    if (options.stream && message.request) {
      streamer_.emplace(channel, message.id, std::min(kLargestPiece, options.max_body));
    }
  }
  ServedJob(const ServedJob&) = delete;
  ServedJob& operator=(const ServedJob&) = delete;
  ~ServedJob() {
    if (watch_) channel_.Abandon(*watch_);
  }

  Result<JobOutcome> Run(Launch launch, const wire::Body& body) {
    BH_ASSIGN(const ChildCommand child, Start(std::move(launch), body));
    next_watch_ = agentlink::DeadlineAfter(kWatchDelay);
    while (!child.HasEnded() && !must_stop_) WaitOnce(child);
    if (must_stop_) child.Terminate();
    const int status = child.Wait();
    stdout_.Finish(STDOUT_FILENO);
    stderr_.Finish(STDERR_FILENO);
    if (fault_ && !outcome_.released) return *fault_;

    if (WIFSIGNALED(status)) outcome_.signal = WTERMSIG(status);
    if (WIFEXITED(status)) outcome_.exit_code = WEXITSTATUS(status);
    outcome_.stderr_tail = PrintableLines(tail_.erase(tail_.find_last_not_of("\r\n") + 1));
    outcome_.streamed = streamer_ && !outcome_.released && streamer_->Finish();
    return outcome_;
  }

 private:
  Result<ChildCommand> Start(Launch launch, const wire::Body& body) {
    BH_ASSIGN(const Fd in, MakeStdin(body));
    BH_ASSIGN(const Fd out, stdout_.Open());
    BH_ASSIGN(const Fd err, stderr_.Open());
    launch.standard = {in.get(), out.get(), err.get()};
    return ChildCommand::Start(launch);
  }

  // Waits for the command or the broker, and deals with what came.
  void WaitOnce(const ChildCommand& child) {
    if (agentlink::MillisecondsUntil(next_watch_) == 0) {
      watch_ = channel_.Start(wire::WatchHold{message_, kWatchPeriod, grace_});
      next_watch_.reset();
    }
    const Deadline next_piece = streamer_ ? streamer_->Pump() : Deadline();
    const bool has_room = !streamer_ || !streamer_->full();
    const std::array wake = {child.ended_fd(), stderr_.fd(), has_room ? stdout_.fd() : -1};
    const auto answered = channel_.Next(agentlink::Earlier(next_watch_, next_piece), wake);
    if (!answered) return Stop(answered.error());
    if (*answered && (*answered)->call == watch_) OnWatchAnswer(**answered);
    if (*answered && streamer_) streamer_->OnAnswer(**answered);
    if (has_room) stdout_.Read();
    stderr_.Read();
  }

  void OnWatchAnswer(const agentlink::Answered& answered) {
    watch_.reset();
    const auto answer = answered.As<wire::WatchHold::Answer>();
    if (!answer) {
      // An older broker must still be able to cancel the work.
      if (answer.error().code == Code::kUnsupported) grace_.reset();
      const bool is_due = answer.error().code == Code::kTimeout;
      next_watch_ = agentlink::DeadlineAfter(is_due ? Duration() : Duration(1000));
      return;
    }
    if (answer->grace.value_or(false)) {
      outcome_.timed_out = must_stop_ = true;
      return;
    }
    outcome_.released = answer->ended;
    // A command may settle its own message, and then finish in peace.
    must_stop_ = must_stop_ || (answer->ended != wire::Ended::kAnswered &&
                                answer->ended != wire::Ended::kRejected);
  }

  void TakeStdout(std::string_view bytes) {
    if (capture_ == nullptr) {
      std::ignore = Print(bytes);
    } else if (!fault_ && !outcome_.released) {
      if (streamer_) streamer_->Add(bytes);
      if (const Result<void> kept = capture_->Add(bytes); !kept) Stop(kept.error());
    }
  }

  void TakeStderr(std::string_view bytes) {
    std::ignore = WriteAll(STDERR_FILENO, bytes);
    tail_ += bytes;
    if (tail_.size() > kTailSize) tail_ = "..." + std::string(LastBytes(tail_, kTailSize - 3));
  }

  void Stop(Error fault) {
    fault_ = std::move(fault);
    must_stop_ = true;
  }

  Channel& channel_;
  wire::MessageId message_;
  Capture* capture_;
  std::optional<Streamer> streamer_;
  OutputPipe stdout_{[this](std::string_view bytes) { TakeStdout(bytes); }};
  OutputPipe stderr_{[this](std::string_view bytes) { TakeStderr(bytes); }};
  std::string tail_;
  std::optional<agentlink::CallId> watch_;
  Deadline next_watch_;
  std::optional<bool> grace_ = true;
  bool must_stop_ = false;
  std::optional<Error> fault_;
  JobOutcome outcome_;
};

}  // namespace

Result<JobOutcome> RunJob(Channel& channel, const ServeOptions& options,
                          const wire::Message& message, const fs::path& folder, Capture* capture) {
  BH_TRY(SaveAttachments(channel, message.artifacts, folder / "in",
                         {.unsafe_symlinks = options.unsafe_symlinks}));
  return ServedJob(channel, options, message, capture)
      .Run(LaunchFor(options, message, folder), message.body);
}

}  // namespace bulkhead::cli
