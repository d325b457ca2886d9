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
constexpr Duration kExitGrace{2000};
// A tool's own deadline is this much before the server gives up on it.
constexpr Duration kAnswerMargin{1000};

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
  RpcRequestId request_id;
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
  explicit StdioServer(const ToolSet& tool_set) : tool_set_(tool_set), parser_(tool_set) {}

  int Run() {
    while (is_open_) WaitOnce(STDIN_FILENO, {});
    for (const RunningTool& call : running_) eventfd_write(call.abandoned.get(), 1);
    const agentlink::Deadline last = agentlink::DeadlineAfter(kExitGrace);
    while (!running_.empty() && agentlink::MillisecondsUntil(last) > 0) WaitOnce(-1, last);
    if (!running_.empty()) _exit(0);
    return 0;
  }

 private:
  void WaitOnce(int input, agentlink::Deadline until) {
    for (const RunningTool& call : running_) {
      if (call.wanted) until = agentlink::Earlier(until, call.given_up_at);
    }
    std::array<pollfd, 2> polled = {{{input, POLLIN, 0}, {finished_.get(), POLLIN, 0}}};
    poll(polled.data(), polled.size(), agentlink::MillisecondsUntil(until));
    if (eventfd_t count = 0; polled[1].revents != 0) eventfd_read(finished_.get(), &count);
    running_.remove_if([this](RunningTool& call) { return CheckOn(call); });
    if (polled[0].revents != 0) ReadLines();
  }

  // Passes on a call's progress and answer, or times it out. Returns true once its thread has
  // ended.
  bool CheckOn(RunningTool& call) {
    if (call.progress && call.wanted) WriteProgress(call.request_id, *call.progress);
    if (call.answer.wait_for(Duration(0)) == std::future_status::ready) {
      call.thread.join();
      if (call.wanted)
        Respond(call.batch, ResultLine(tool_set_, call.request_id, call.answer.get()));
      return true;
    }
    if (call.wanted && agentlink::MillisecondsUntil(call.given_up_at) == 0) {
      Abandon(call, Refusal(call.request_id,
                            Fail(Code::kTimeout,
                                 "this is not done after {}, and goes on with any transfer of "
                                 "files or start of sandboxes; call again in a moment",
                                 FormatDuration(kLongestCall))));
    }
    return false;
  }

  void WriteProgress(const RpcRequestId& request_id, ProgressNote& progress) {
    const std::scoped_lock lock(progress.mutex);
    for (const std::string& message : std::exchange(progress.messages, {})) {
      Write(ProgressLine(request_id, ++progress.told, message));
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
      HandleLine(std::exchange(line_, ""));
    }
  }

  void HandleLine(const std::string& line) {
    if (line.size() > kLongestLine) {
      const std::string why =
          Format("a line holds {}; attach long content as a file", FormatSize(kLongestLine));
      return Write(parser_.Refuse(line, why).line);
    }
    const auto messages = parser_.SplitBatch(line);
    if (!messages) return Handle(line, nullptr);
    const auto batch = std::make_shared<RpcBatch>(RpcBatch{.unanswered = messages->size()});
    for (const std::string_view message : *messages) Handle(message, batch);
  }

  // Calls Respond exactly once, now or later.
  void Handle(std::string_view message, const std::shared_ptr<RpcBatch>& batch) {
    RpcParser::Parsed parsed = parser_.Parse(message);
    if (const auto* response = std::get_if<RpcResponse>(&parsed))
      return Respond(batch, response->line);
    if (auto* invocation = std::get_if<ToolInvocation>(&parsed)) {
      return Start(std::move(*invocation), batch);
    }
    for (RunningTool& call : running_) {
      if (call.wanted && call.request_id.id == std::get<Cancellation>(parsed).id) Abandon(call, "");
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
      return Respond(batch, Refusal(invocation.request_id, busy));
    }
    ToolRequest request{.arguments = std::move(invocation.arguments),
                        .problem = std::move(invocation.problem),
                        .wait_until = agentlink::DeadlineAfter(kLongestWait),
                        .answer_by = agentlink::DeadlineAfter(kLongestCall - kAnswerMargin),
                        .abandoned = abandoned.get()};
    std::promise<Answer> promise;
    RunningTool call{.request_id = invocation.request_id,
                     .batch = batch,
                     .given_up_at = agentlink::DeadlineAfter(kLongestCall),
                     .abandoned = std::move(abandoned),
                     .answer = promise.get_future()};
    if (call.request_id.progress_token) {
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
      return Respond(batch, Refusal(invocation.request_id, busy));
    }
    running_.push_back(std::move(call));
  }

  void Abandon(RunningTool& call, std::string_view answer) {
    call.wanted = false;
    eventfd_write(call.abandoned.get(), 1);
    Respond(call.batch, answer);
  }

  std::string Refusal(const RpcRequestId& request_id, const Error& error) const {
    Answer answer = Answer::Of(error);
    answer.report.Json("mail_waiting", "null");
    return ResultLine(tool_set_, request_id, answer);
  }

  void Write(std::string_view line) {
    if (!WriteAll(STDOUT_FILENO, line)) is_open_ = false;
  }

  const ToolSet& tool_set_;
  RpcParser parser_;
  Fd finished_{eventfd(0, EFD_CLOEXEC)};
  std::list<RunningTool> running_;
  std::string line_;
  bool is_open_ = true;
};

}  // namespace

int ServeStdio(const ToolSet& tool_set) { return StdioServer(tool_set).Run(); }

}  // namespace bulkhead::mcp
