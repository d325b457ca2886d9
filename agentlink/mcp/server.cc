#include "agentlink/mcp/server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <future>
#include <list>
#include <mutex>

#include "agentlink/mcp/protocol.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::mcp {
namespace {

constexpr size_t kLongestLine = 16 * kMiB;
constexpr size_t kMostCalls = 16;  // Each may take one of the agent's connections.
constexpr Duration kLastWords{2000};
constexpr Duration kAnswerMargin{1000};  // For a tool to be done before it is given up on.

// The answers to a batch, which leave together as one line.
struct RpcBatch {
  std::vector<std::string> answers;
  size_t unanswered = 0;
};

// What a tool's thread has to say before its answer.
struct ProgressNote {
  std::mutex mutex;
  std::vector<std::string> messages;
  uint64_t told = 0;
};

struct RunningTool {
  Addressee addressee;
  std::shared_ptr<RpcBatch> batch;
  std::shared_ptr<ProgressNote> progress;
  agentlink::Deadline given_up_at;
  Fd abandoned;
  bool wanted = true;
  std::future<Answer> answer;
  std::thread thread;
};

// Only this thread reads and writes the streams.
class StdioServer {
 public:
  explicit StdioServer(const ToolSet& offer) : offer_(offer), interpreter_(offer) {}

  int Run() {
    while (is_open_) Attend(STDIN_FILENO, {});
    for (const RunningTool& call : running_) eventfd_write(call.abandoned.get(), 1);
    const agentlink::Deadline last = agentlink::DeadlineAfter(kLastWords);
    while (!running_.empty() && agentlink::MillisecondsUntil(last) > 0) Attend(-1, last);
    if (!running_.empty()) _exit(0);
    return 0;
  }

 private:
  void Attend(int input, agentlink::Deadline until) {
    for (const RunningTool& call : running_) {
      if (call.wanted) until = agentlink::Earlier(until, call.given_up_at);
    }
    std::array<pollfd, 2> polled = {{{input, POLLIN, 0}, {finished_.get(), POLLIN, 0}}};
    poll(polled.data(), polled.size(), agentlink::MillisecondsUntil(until));
    if (eventfd_t count = 0; polled[1].revents != 0) eventfd_read(finished_.get(), &count);
    running_.remove_if([this](RunningTool& call) { return Review(call); });
    if (polled[0].revents != 0) ReadLines();
  }

  // True once it has ended.
  bool Review(RunningTool& call) {
    if (call.progress && call.wanted) TellProgress(call.addressee, *call.progress);
    if (call.answer.wait_for(Duration(0)) == std::future_status::ready) {
      call.thread.join();
      if (call.wanted) Respond(call.batch, ResultLine(offer_, call.addressee, call.answer.get()));
      return true;
    }
    if (call.wanted && agentlink::MillisecondsUntil(call.given_up_at) == 0) {
      Abandon(call, Refusal(call.addressee,
                            Fail(Code::kTimeout,
                                 "this is not done after {}, and goes on with any transfer of "
                                 "files or start of sandboxes; call again in a moment",
                                 FormatDuration(kLongestCall))));
    }
    return false;
  }

  void TellProgress(const Addressee& addressee, ProgressNote& progress) {
    const std::scoped_lock lock(progress.mutex);
    for (const std::string& message : std::exchange(progress.messages, {})) {
      Write(ProgressLine(addressee, ++progress.told, message));
    }
  }

  void ReadLines() {
    std::array<char, 64 * kKiB> chunk;
    const ssize_t count = read(STDIN_FILENO, chunk.data(), chunk.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (count <= 0) is_open_ = false;
    std::string_view rest = count > 0 ? std::string_view(chunk.data(), count) : "\n";
    while (true) {
      const size_t end = rest.find('\n');
      if (line_.size() <= kLongestLine) line_ += rest.substr(0, end);
      if (end == std::string_view::npos) return;
      rest.remove_prefix(end + 1);
      Hear(std::exchange(line_, ""));
    }
  }

  void Hear(const std::string& line) {
    if (line.size() > kLongestLine) {
      const std::string why =
          Format("a line holds {}; attach long content as a file", FormatSize(kLongestLine));
      return Write(interpreter_.Refuse(line, why).line);
    }
    const auto messages = interpreter_.SplitBatch(line);
    if (!messages) return Handle(line, nullptr);
    const auto batch = std::make_shared<RpcBatch>(RpcBatch{.unanswered = messages->size()});
    for (const std::string_view message : *messages) Handle(message, batch);
  }

  // Leads to one Respond, now or later.
  void Handle(std::string_view message, const std::shared_ptr<RpcBatch>& batch) {
    Interpreter::Meaning meaning = interpreter_.Interpret(message);
    if (const auto* response = std::get_if<RpcResponse>(&meaning))
      return Respond(batch, response->line);
    if (auto* invocation = std::get_if<ToolInvocation>(&meaning)) {
      return Start(std::move(*invocation), batch);
    }
    for (RunningTool& call : running_) {
      if (call.wanted && call.addressee.id == std::get<Cancellation>(meaning).id) Abandon(call, "");
    }
    Respond(batch, "");
  }

  // `line` is empty for a message that gets no answer.
  void Respond(const std::shared_ptr<RpcBatch>& batch, std::string_view line) {
    if (!batch) return Write(line);
    if (!line.empty()) batch->answers.emplace_back(line.substr(0, line.size() - 1));
    if (--batch->unanswered > 0 || batch->answers.empty()) return;
    Write('[' + Join(batch->answers, ",") + "]\n");
  }

  void Start(ToolInvocation invocation, const std::shared_ptr<RpcBatch>& batch) {
    const Error busy{Code::kFull, "too many calls are running; call again when one has ended"};
    Fd abandoned(eventfd(0, EFD_CLOEXEC));
    if (running_.size() >= kMostCalls || !abandoned) {
      return Respond(batch, Refusal(invocation.addressee, busy));
    }
    ToolRequest request{.arguments = std::move(invocation.arguments),
                        .problem = std::move(invocation.problem),
                        .wait_until = agentlink::DeadlineAfter(kLongestWait),
                        .answer_by = agentlink::DeadlineAfter(kLongestCall - kAnswerMargin),
                        .abandoned = abandoned.get()};
    std::promise<Answer> promise;
    RunningTool call{.addressee = invocation.addressee,
                     .batch = batch,
                     .given_up_at = agentlink::DeadlineAfter(kLongestCall),
                     .abandoned = std::move(abandoned),
                     .answer = promise.get_future()};
    if (call.addressee.progress_token) {
      call.progress = std::make_shared<ProgressNote>();
      request.progress = [this, progress = call.progress](std::string message) {
        const std::scoped_lock lock(progress->mutex);
        progress->messages.push_back(std::move(message));
        eventfd_write(finished_.get(), 1);
      };
    }
    try {
      call.thread = std::thread([this, tool = invocation.tool, request = std::move(request),
                                 promise = std::move(promise)]() mutable {
        promise.set_value(tool->run(request));
        eventfd_write(finished_.get(), 1);
      });
    } catch (const std::system_error&) {  // The sandbox's limit on processes.
      return Respond(batch, Refusal(invocation.addressee, busy));
    }
    running_.push_back(std::move(call));
  }

  void Abandon(RunningTool& call, std::string_view answer) {
    call.wanted = false;
    eventfd_write(call.abandoned.get(), 1);
    Respond(call.batch, answer);
  }

  std::string Refusal(const Addressee& addressee, const Error& error) const {
    Answer answer = Answer::Of(error);
    answer.report.Json("mail_waiting", "null");
    return ResultLine(offer_, addressee, answer);
  }

  void Write(std::string_view line) {
    if (!WriteAll(STDOUT_FILENO, line)) is_open_ = false;
  }

  const ToolSet& offer_;
  Interpreter interpreter_;
  Fd finished_{eventfd(0, EFD_CLOEXEC)};
  std::list<RunningTool> running_;
  std::string line_;
  bool is_open_ = true;
};

}  // namespace

Answer Answer::Of(const Error& error) {
  return {ToolResult()
              .Text("error", CodeName(error.code))
              .Text("message", Fitting(error.message, kToolBudget - 100)),
          /*failed=*/true};
}

int ServeStdio(const ToolSet& offer) { return StdioServer(offer).Run(); }

}  // namespace bulkhead::mcp
