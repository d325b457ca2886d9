#include "agentlink/cli/content.h"
#include "agentlink/cli/copying.h"
#include "agentlink/cli/shared.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/interruption.h"
#include "frontends/cli/session_calls.h"
#include "frontends/library/control.h"
#include "protocol/control/sandbox_calls.h"
#include "protocol/link/command_io.h"

namespace bulkhead::cli {
namespace {

using agentlink::CallId;
using agentlink::Channel;

constexpr size_t kPiece = 256 * kKiB;
constexpr size_t kLongestStderr = 2000;

// SESSION:AGENT:PATH.
struct SandboxPath {
  static std::optional<SandboxPath> Parse(const std::string& text) {
    const size_t first = text.find(':');
    const size_t second = first == std::string::npos ? first : text.find(':', first + 1);
    if (first == 0 || second == std::string::npos || text.find('/') < second) return std::nullopt;
    return SandboxPath{text.substr(0, first), text.substr(first + 1, second - first - 1),
                       second + 1 == text.size() ? "." : text.substr(second + 1)};
  }

  std::string session;
  std::string agent;  // Empty with --message.
  std::string path;
};

// The half of a copy that runs in the sandbox.
class SandboxSideOfCopy {
 public:
  // `output` takes what it prints.
  SandboxSideOfCopy(Channel& channel, std::string exec, std::string shown,
                    const Interruption& interruption, ByteSink output)
      : channel_(channel),
        exec_(std::move(exec)),
        shown_(std::move(shown)),
        interrupted_(interruption.fd()),
        output_(std::move(output)),
        reading_(channel.Start(control::ExecRead{exec_})) {}

  Result<void> Write(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kPiece - piece_.size());
      piece_ += part;
      bytes.remove_prefix(part.size());
      if (piece_.size() < kPiece) continue;
      while (writing_ && !exit_code_) BH_TRY(Advance());
      if (exit_code_) return FailureInside();
      writing_ = channel_.Start(control::ExecWrite{exec_, {std::exchange(piece_, {})}});
    }
    return {};
  }

  // Ends its input, and waits for it to exit.
  Result<void> Finish() {
    while (writing_ && !exit_code_) BH_TRY(Advance());
    if (!exit_code_) {
      writing_ = channel_.Start(control::ExecWrite{exec_, {std::exchange(piece_, {})}, true});
    }
    while (!exit_code_) BH_TRY(Advance());
    return exit_code_ == 0 ? Result<void>() : FailureInside();
  }

  // Gives the command a moment to remove what it has unpacked, which killing it would leave behind.
  void GiveUp() {
    piece_.clear();
    interrupted_ = -1;
    timeout_ = agentlink::DeadlineAfter(std::chrono::seconds(5));
    if (reading_) std::ignore = Finish();
  }

 private:
  Result<void> Advance() {
    BH_ASSIGN(const std::optional<agentlink::Answered> answered,
              channel_.Next(timeout_, std::span(&interrupted_, interrupted_ < 0 ? 0 : 1)));
    if (!answered) return Error{Code::kCancelled, "the copy was interrupted"};
    if (answered->call != reading_) {
      writing_.reset();  // If it was refused, the next read tells why.
      return {};
    }
    reading_.reset();
    BH_ASSIGN(const auto page, answered->As<control::ExecRead::Answer>());
    exit_code_ = page.exit_code;
    if (!exit_code_) {
      reading_ = channel_.Start(control::ExecRead{exec_});
      BH_TRY(channel_.Flush());
    }
    stderr_ += FirstBytes(page.err.data, kLongestStderr - stderr_.size());
    return page.out.data.empty() ? Result<void>() : output_(page.out.data);
  }

  Error FailureInside() const {
    const std::string line = stderr_.substr(0, stderr_.find('\n'));
    return Fail(exit_code_ == ExitCodeFor(Code::kInvalid) ? Code::kInvalid : Code::kFailed,
                "in {}: {}", shown_,
                line.empty() ? Format("the copy ended with code {}", exit_code_.value_or(0))
                             : Printable(line));
  }

  Channel& channel_;
  std::string exec_;
  std::string shown_;
  int interrupted_;
  agentlink::Deadline timeout_;
  ByteSink output_;
  std::optional<CallId> reading_;
  std::optional<CallId> writing_;
  std::string piece_;
  std::string stderr_;
  std::optional<int32_t> exit_code_;
};

Result<control::Exec> CallFor(const Arguments& arguments, const SandboxPath& inside) {
  control::Exec call;
  BH_ASSIGN(call.message, OptionalId(arguments, "--message"));
  if (!inside.agent.empty()) call.agent = inside.agent;
  if (call.agent.has_value() != call.message.has_value()) return call;
  return Error{Code::kInvalid, "write SESSION:AGENT:PATH, or with --message SESSION::PATH"};
}

Result<int> Copy(const Arguments& arguments) {
  const std::string& source = arguments.Text("SOURCE");
  const std::string& destination = arguments.Text("DEST");
  const std::optional<SandboxPath> from = SandboxPath::Parse(source);
  const std::optional<SandboxPath> to = SandboxPath::Parse(destination);
  if (from.has_value() == to.has_value()) {
    return Error{Code::kInvalid,
                 "exactly one of SOURCE and DEST must be SESSION:AGENT:PATH; put ./ before a path "
                 "of the host's that has colons"};
  }
  if (source.empty() || destination.empty()) return Error{Code::kInvalid, "a path is empty"};
  const SandboxPath& inside = from ? *from : *to;
  const artifact::PutOptions options = TrimmingOf(arguments);
  BH_ASSIGN(control::Exec call, CallFor(arguments, inside));
  call.argv = supervisor::AsBytes(from ? SendCopyCommand(inside.path, options)
                                       : ReceiveCopyCommand(inside.path, CopyName(source)));
  const std::string shown = call.agent.value_or("the sandbox of " + arguments.Text("--message"));

  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_TRY(client::Bind(*channel, inside.session));
  BH_ASSIGN(const auto started, channel->Call(call));
  if (from) {
    CopyReceiver receiver(destination, CopyName(inside.path), GetOptionsOf(arguments));
    BH_TRY(
        SandboxSideOfCopy(*channel, started.exec, shown, interruption, [&](std::string_view bytes) {
          return receiver.Write(bytes);
        }).Finish());
    return ZeroOrError(receiver.Finish());
  }
  if (started.passing) {
    return Fail(Code::kInvalid,
                "{} has no volume that would keep the copy; attach it to a message instead", shown);
  }
  SandboxSideOfCopy inside_half(*channel, started.exec, shown, interruption, [](std::string_view) {
    return Error{Code::kFailed, "the sandbox answered wrongly"};
  });
  Result<void> sent =
      SendCopy(source, options, [&](std::string_view bytes) { return inside_half.Write(bytes); });
  if (sent) sent = inside_half.Finish();
  if (sent) return 0;
  inside_half.GiveUp();
  return sent.error();
}

}  // namespace

Command CopyCommand() {
  using P = Parameter;
  return {
      .name = "cp",
      .summary = "Copy a file or folder into or out of an agent's sandbox",
      .details =
          "One side is SESSION:AGENT:PATH, where a relative PATH starts in the agent's working "
          "folder. If DEST is a folder, the copy goes into it; SOURCE/. copies what is in SOURCE. "
          "Executable bits and symlinks are kept, but on the host a symlink that leads outside the "
          "copy is left out. The agent need not be running.",
      .example =
          "bulkhead cp fixture.json review:coder:tests/\n"
          "bulkhead cp review:coder:/workspace/src ./src --exclude '*.o'\n"
          "bulkhead cp --message m1-7 review::build.log .",
      .parameters = {P::Positional("SOURCE", "A file or folder"),
                     P::Positional("DEST", "Its new path, or a folder to put it in"),
                     P::Option("--exclude", "GLOB", "Leave these out of a folder").Repeated(),
                     P::Flag("--gitignore", "Leave out what git ignores"),
                     UnsafeSymlinksParameter(),
                     P::Option("--message", "ID", "The volume of the life that last held it")},
      .run = Copy};
}

}  // namespace bulkhead::cli
