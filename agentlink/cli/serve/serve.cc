#include "agentlink/cli/serve/serve.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <variant>

#include "agentlink/cli/child.h"
#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "agentlink/cli/serve/deferrals.h"
#include "agentlink/cli/serve/job.h"
#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/messages.h"

namespace bulkhead::cli {
namespace {

using agentlink::Answered;
using agentlink::CallId;
using agentlink::Channel;
using P = Parameter;
using wire::Message;

constexpr Duration kRetryPause{500};  // While the broker cannot write, or the session is stopping.

// The call that ends the work on a message.
using Settlement = std::variant<wire::Ack, wire::Nack, wire::Respond, wire::Step>;

void Log(const Message& message, std::string_view what) {
  Note(Format("serve: {} from {}: {}", message.id.ToString(), message.from, what));
}

bool IsTransient(Code code) {
  return code == Code::kStorage || code == Code::kStopped || code == Code::kUnavailable;
}

std::string FailureText(const JobOutcome& outcome) {
  const std::string how = DescribeExit(outcome.exit_code, outcome.signal);
  return outcome.stderr_tail.empty() ? how : how + "; its stderr ends:\n" + outcome.stderr_tail;
}

// Settles a message whose command's output cannot be passed on.
Settlement UnsendableResult(const Message& message, std::optional<int32_t> exit_code,
                            const Error& error) {
  const std::string text = PrintableLines(
      Format("its result could not be sent: {}: {}", CodeName(error.code), error.message));
  Log(message, text);
  if (!message.request) return wire::Nack{.message = message.id, .error = text};
  return wire::Respond{.message = message.id, .exit_code = exit_code, .error = text};
}

// The folder in which one `serve` keeps each message's files. It is in the cache folder of $HOME,
// which is on the agent's volume, since /tmp is small and /workspace is the agent's own.
class Scratch {
 public:
  // Takes the first numbered folder that no running `serve` has, so what a killed one left is
  // removed by the next.
  static Result<Scratch> Claim() {
    if (const char* const home = std::getenv("HOME"); home != nullptr && *home == '/') {
      Result<Scratch> scratch = ClaimIn(fs::path(home) / ".cache/agentlink");
      if (scratch) return scratch;
      Note(Format("serve: {}; using /tmp, which may be small", scratch.error().message));
    }
    return ClaimIn(Format("/tmp/agentlink-{}", getuid()));
  }

  // A new folder, with empty `in` and `out` folders. Its name differs for each attempt, in case an
  // earlier command left a process behind.
  Result<fs::path> MakeFolder(const wire::Message& message) const {
    fs::path folder = root_ / Format("{}.{}", message.id.ToString(), message.attempt);
    std::error_code error;
    // With its parents, since a command may have emptied the cache.
    fs::create_directories(folder / "in", error);
    if (!error) fs::create_directory(folder / "out", error);
    if (error) return SystemError(error.value(), "cannot make " + folder.native());
    return folder;
  }

  void Clear() const {
    const Result<void> emptied =
        Reworded(EmptyFolder(root_), "serve: cannot empty " + root_.native());
    if (!emptied) Note(emptied.error().message);
  }

  // Returns a path beside the folder, for what must outlast a message and this process.
  fs::path Beside(std::string_view name) const { return root_.parent_path() / name; }

 private:
  Scratch(fs::path root, Fd lock) : root_(std::move(root)), lock_(std::move(lock)) {}

  static Result<Scratch> ClaimIn(const fs::path& parent) {
    std::error_code error;
    fs::create_directories(parent, error);
    struct stat status {};
    if (error) return SystemError(error.value(), "cannot make " + parent.native());
    if (lstat(parent.c_str(), &status) != 0 || status.st_uid != getuid()) {
      return Fail(Code::kFailed, "{} is another user's; set HOME to a folder of your own",
                  parent.native());
    }
    for (int number = 0;; ++number) {
      fs::path root = parent / Format("serve-{}", number);
      if (mkdir(root.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
        return FailErrno("cannot make {}", root.native());
      }
      BH_ASSIGN(Fd lock, Open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
      if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
        Scratch scratch(std::move(root), std::move(lock));
        scratch.Clear();
        return scratch;
      }
      if (errno != EWOULDBLOCK) return FailErrno("cannot lock {}", root.native());
    }
  }

  fs::path root_;
  Fd lock_;
};

class Server {
 public:
  Server(Channel& channel, ServeOptions options, Scratch scratch)
      : channel_(channel), options_(std::move(options)), scratch_(std::move(scratch)) {}

  // Returns only when this agent cannot receive at all.
  Error Run() {
    while (true) {
      const Result<wire::Recv::Answer> received = Receive();
      if (!received && !IsTransient(received.error().code)) return received.error();
      if (!received) Pause(received.error());
      if (received && !received->messages.empty()) Take(received->messages.front());
    }
  }

 private:
  // The state of the last message's files. A failed command's files stay until the next message,
  // for someone to look at.
  enum class Files { kNone, kSucceeded, kFailed };

  Result<wire::Recv::Answer> Receive() {
    const CallId call = recv_ ? *recv_ : channel_.Start(wire::Recv{.serial = true});
    recv_.reset();
    BH_ASSIGN(const Answered answered, channel_.Finish(call));
    return answered.As<wire::Recv::Answer>();
  }

  void Take(const Message& message) {
    if (message.rejected) {
      // A notice of rejection is no work for the command, whose output might be sent for approval
      // again.
      Log(message, PrintableLines(message.error.value_or("")));
      std::ignore = channel_.Call(wire::Ack{{message.id}});
      return;
    }
    if (deferrals_.Readopt(message)) return;
    const std::optional<wire::MessageId> deferred = deferrals_.WaitingFor(message);
    if (deferred && IsHeld(*deferred)) {
      reply_ = message.id;
      return Serve(deferrals_.Continuation(*deferred, message));
    }
    if (deferred) deferrals_.Forget(*deferred);
    Serve(message);
  }

  bool IsHeld(wire::MessageId message) {
    const auto ended = channel_.Call(wire::WatchHold{message, Duration(0)});
    return !ended && (ended.error().code == Code::kTimeout || IsTransient(ended.error().code));
  }

  void Serve(const Message& message) {
    paused_for_.clear();
    is_deferred_ = false;
    if (message.lease_ms) channel_.Repeat(wire::Renew{message.id}, *message.lease_ms / 3);
    std::optional<Settlement> settlement = Work(message);
    if (!is_deferred_) deferrals_.Forget(message.id);
    // The reply is acknowledged first, since a settlement is not known to have succeeded until the
    // next message comes.
    if (reply_) std::ignore = channel_.Call(wire::Ack{{*std::exchange(reply_, {})}});
    while (settlement) {
      const Result<void> settled =
          std::visit([&](const auto& op) { return Settle(op); }, *settlement);
      if (settled) break;
      settlement = NextToTry(message, std::move(*settlement), settled.error());
    }
    CleanUp();
  }

  // Runs the command. Returns nothing if the message is deferred, or no longer held.
  std::optional<Settlement> Work(const Message& message) {
    const auto could_not_run = [&](const Error& error) {
      Log(message, error.message);
      return wire::Nack{.message = message.id, .error = PrintableLines(error.message)};
    };
    if (std::exchange(files_, Files::kFailed) != Files::kNone) scratch_.Clear();
    const Result<fs::path> folder = scratch_.MakeFolder(message);
    if (!folder) return could_not_run(folder.error());
    Capture capture(*folder, options_.max_body);
    const bool has_reader = message.request || options_.to;
    const Result<JobOutcome> outcome =
        RunJob(channel_, options_, message, *folder, has_reader ? &capture : nullptr);
    if (!outcome) return could_not_run(outcome.error());
    if (outcome->timed_out) return OutputSoFar(message, *outcome, capture);
    if (outcome->exit_code == 0) files_ = Files::kSucceeded;
    if (outcome->exit_code == 0 && !outcome->released) {
      Result<Awaited> awaited = NewlyAwaited(*folder);
      if (!awaited) return UnsendableResult(message, 0, awaited.error());
      is_deferred_ = deferrals_.Update(message, std::move(*awaited));
      if (is_deferred_) return std::nullopt;
    }
    if (!outcome->released) return SettlementFor(message, *outcome, capture);
    if (outcome->released != wire::Ended::kAnswered) {
      Log(message, Format("no longer held ({})", NameOf(*outcome->released)));
    }
    return std::nullopt;
  }

  // The broker ends the request as timed out, and adds this reply's `error` to its own.
  Settlement OutputSoFar(const Message& message, const JobOutcome& outcome,
                         const Capture& capture) {
    Log(message, "no longer held (timeout)");
    Result<JobOutput> output = capture.Collect(channel_);
    if (!output) return UnsendableResult(message, outcome.exit_code, output.error());
    wire::Respond reply{message.id, std::move(output->body), std::move(output->artifacts)};
    if (!outcome.stderr_tail.empty()) reply.error = "its stderr ends:\n" + outcome.stderr_tail;
    if (outcome.streamed) reply.streamed = true;
    return reply;
  }

  // A message would wait for ever for a request that does not exist, or is another agent's.
  Result<Awaited> NewlyAwaited(const fs::path& folder) {
    BH_ASSIGN(Awaited awaited, ReadAwaited(folder / kDeferFile));
    for (const wire::MessageId id : awaited) {
      const auto status = channel_.Call(wire::Status{id});
      if (status || IsTransient(status.error().code)) continue;
      return Fail(status.error().code, "$AGENTLINK_DEFER: {}", status.error().message);
    }
    return awaited;
  }

  Settlement SettlementFor(const Message& message, const JobOutcome& outcome,
                           const Capture& capture) {
    const bool failed = outcome.exit_code != 0;
    if (failed) Log(message, "the command " + DescribeExit(outcome.exit_code, outcome.signal));
    if (failed && (!message.request || outcome.signal || outcome.exit_code == EX_TEMPFAIL)) {
      return wire::Nack{message.id, outcome.exit_code, outcome.signal, FailureText(outcome)};
    }
    if (!message.request && !options_.to) return wire::Ack{{message.id}};

    Result<JobOutput> output = capture.Collect(channel_);
    while (!output && IsTransient(output.error().code)) {
      Pause(output.error());
      output = capture.Collect(channel_);
    }
    if (!output) return UnsendableResult(message, outcome.exit_code, output.error());
    if (options_.to && !failed) {
      return wire::Step{.send = {{.to = *options_.to,
                                  .body = std::move(output->body),
                                  .artifacts = std::move(output->artifacts),
                                  .cause = message.id,
                                  .forwards = message.id}}};
    }
    wire::Respond reply{message.id, std::move(output->body), std::move(output->artifacts),
                        outcome.exit_code};
    if (failed) reply.error = FailureText(outcome);
    if (outcome.streamed) reply.streamed = true;
    return reply;
  }

  // A step may wait for room, and meanwhile the next message is better left to another reader.
  Result<void> Settle(const wire::Step& step) {
    BH_TRY(channel_.Call(step));
    return {};
  }

  // Sends the settlement in one write with the next `recv`, whose answer also confirms it.
  template <class Op>
  Result<void> Settle(const Op& op) {
    const bool is_first_try = !recv_;
    const CallId call = is_first_try ? channel_.StartQuiet(op) : channel_.Start(op);
    if (is_first_try) recv_ = channel_.Start(wire::Recv{.serial = true});
    BH_TRY(channel_.Flush());
    CleanUp();
    BH_ASSIGN(const Answered answered, channel_.Finish(call));
    if (answered.failure) return answered.failure->ToError();
    return {};
  }

  // Returns what to try after the broker refused a settlement. Each try asks less than the last.
  std::optional<Settlement> NextToTry(const Message& message, Settlement refused,
                                      const Error& error) {
    if (IsTransient(error.code)) {
      Pause(error);
      return refused;
    }
    const auto* const reply = std::get_if<wire::Respond>(&refused);
    const bool is_over = error.code == Code::kNotHeld || error.code == Code::kCancelled;
    if (!is_over && std::holds_alternative<wire::Step>(refused))
      return UnsendableResult(message, 0, error);
    if (!is_over && reply != nullptr) {
      if (reply->body.size() > 0 || !reply->artifacts.empty()) {
        return UnsendableResult(message, reply->exit_code, error);
      }
      return wire::Nack{.message = message.id, .error = "its reply was refused: " + error.message};
    }
    Log(message, Format("{}: {}", CodeName(error.code), error.message));
    return std::nullopt;
  }

  void CleanUp() {
    channel_.StopRepeating();
    if (files_ == Files::kSucceeded) {
      scratch_.Clear();
      files_ = Files::kNone;
    }
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;  // Relays of output that have ended.
  }

  void Pause(const Error& error) {
    if (std::exchange(paused_for_, error.message) != error.message) {
      Note(Format("serve: {}: {}; trying again", CodeName(error.code), error.message));
    }
    std::this_thread::sleep_for(kRetryPause);
  }

  Channel& channel_;
  ServeOptions options_;
  Scratch scratch_;
  Deferrals deferrals_{scratch_.Beside("deferred")};
  std::optional<wire::MessageId> reply_;  // The mail that the present run continues with.
  bool is_deferred_ = false;              // Whether the present message has been deferred.
  std::optional<CallId> recv_;            // The `recv` that was sent with the last settlement.
  Files files_ = Files::kNone;
  std::string paused_for_;
};

Result<fs::path> FindServed(const ServeOptions& options) {
  const fs::path name = options.argv.front();
  const bool may_be_attached =
      options.cd && name.is_relative() && name.has_parent_path() && access(name.c_str(), F_OK) != 0;
  return may_be_attached ? name : FindProgram(name);
}

Result<int> Serve(const CommandCaller& caller, const Arguments& arguments) {
  ServeOptions options{.argv = arguments.List("CMD"),
                       .to = arguments.Find("--to"),
                       .cd = arguments.Has("--cd"),
                       .stream = arguments.Has("--stream"),
                       .unsafe_symlinks = GetOptionsOf(arguments).unsafe_symlinks};
  BH_ASSIGN(options.program, FindServed(options));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(Scratch scratch, Scratch::Claim());
  Result<wire::Whoami::Answer> me = channel->Call(wire::Whoami{});
  while (!me && IsTransient(me.error().code)) {
    std::this_thread::sleep_for(kRetryPause);
    me = channel->Call(wire::Whoami{});
  }
  if (!me) return me.error();
  options.max_body = me->max_body;
  return Server(*channel, std::move(options), std::move(scratch)).Run();
}

}  // namespace

Command ServeCommand(const CommandCaller& caller) {
  return caller.Define(
      {.name = "serve",
       .summary = "Run a command for each message, and reply with its output",
       .details =
           "The command gets the body on stdin, the id in $AGENTLINK_MESSAGE and the attachments "
           "in the folder $AGENTLINK_IN. Its stdout and the files that it puts in $AGENTLINK_OUT "
           "are the reply.\n\nIf it fails, a request is answered with all that and the exit code. "
           "Any other message is tried again, and so is a request on exit 75 or a signal.\n\n"
           "To wait for others without running, it appends the ids from `ask --detach --mail` to "
           "the file $AGENTLINK_DEFER and exits. It is run again with each reply, and the last "
           "run's output is the answer.",
       .example = "--cd -- make test\n--to reviewer -- ./fix.sh",
       .parameters = {P::Option("--to", "NEXT",
                                "Send the output on to NEXT, whose answer is the reply"),
                      P::Flag("--cd", "Run it in $AGENTLINK_IN, or in the one attached folder"),
                      P::Flag("--stream", "Pass its stdout on as it comes, to `ask --follow`"),
                      UnsafeSymlinksParameter(),
                      P::Trailing("CMD", "The program and its arguments")}},
      Serve);
}

}  // namespace bulkhead::cli
