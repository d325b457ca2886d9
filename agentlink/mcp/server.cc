#include "agentlink/mcp/server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <future>
#include <list>

#include "agentlink/mcp/protocol.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::mcp {
namespace {

constexpr size_t kLongestLine = 16 * kMiB;
constexpr size_t kMostCalls = 16;  // Each may take one of the agent's connections.
constexpr Duration kLastWords{2000};
constexpr Duration kAnswerMargin{1000};  // For a tool to be done before it is given up on.

struct Running {
  Addressee addressee;
  agentlink::Deadline given_up_at;
  Fd abandoned;
  bool wanted = true;
  std::future<Answer> answer;
  std::thread thread;
};

// Only this thread reads and writes the streams.
class StdioServer {
 public:
  explicit StdioServer(const Offer& offer) : offer_(offer) {}

  int Run() {
    while (is_open_) Attend(STDIN_FILENO, {});
    for (const Running& call : running_) eventfd_write(call.abandoned.get(), 1);
    const agentlink::Deadline last = agentlink::DeadlineAfter(kLastWords);
    while (!running_.empty() && agentlink::MillisecondsUntil(last) > 0) Attend(-1, last);
    if (!running_.empty()) _exit(0);
    return 0;
  }

 private:
  void Attend(int input, agentlink::Deadline until) {
    for (const Running& call : running_) {
      if (call.wanted) until = agentlink::Earlier(until, call.given_up_at);
    }
    std::array<pollfd, 2> polled = {{{input, POLLIN, 0}, {finished_.get(), POLLIN, 0}}};
    poll(polled.data(), polled.size(), agentlink::MillisecondsUntil(until));
    if (eventfd_t count = 0; polled[1].revents != 0) eventfd_read(finished_.get(), &count);
    running_.remove_if([this](Running& call) { return Review(call); });
    if (polled[0].revents != 0) ReadLines();
  }

  // True once it has ended.
  bool Review(Running& call) {
    if (call.answer.wait_for(Duration(0)) == std::future_status::ready) {
      call.thread.join();
      if (call.wanted) Write(ResultLine(offer_, call.addressee, call.answer.get()));
      return true;
    }
    if (call.wanted && agentlink::MillisecondsUntil(call.given_up_at) == 0) {
      Abandon(call);
      Refuse(call.addressee, Fail(Code::kTimeout,
                                  "this is not done after {}, and goes on with any transfer of "
                                  "files or start of sandboxes; call again in a moment",
                                  FormatDuration(kLongestCall)));
    }
    return false;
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
      return Write(RefusalLine("null", Format("a line holds {}; attach long content as a file",
                                              FormatSize(kLongestLine))));
    }
    auto meaning = Interpret(offer_, line);
    if (const auto* response = std::get_if<Response>(&meaning)) Write(response->line);
    if (auto* invocation = std::get_if<Invocation>(&meaning)) Start(std::move(*invocation));
    if (const auto* cancellation = std::get_if<Cancellation>(&meaning)) {
      for (Running& call : running_) {
        if (call.addressee.id == cancellation->id) Abandon(call);
      }
    }
  }

  void Start(Invocation invocation) {
    const Error busy{Code::kFull, "too many calls are running; call again when one has ended"};
    Fd abandoned(eventfd(0, EFD_CLOEXEC));
    if (running_.size() >= kMostCalls || !abandoned) return Refuse(invocation.addressee, busy);
    Request request{.arguments = std::move(invocation.arguments),
                    .problem = std::move(invocation.problem),
                    .wait_until = agentlink::DeadlineAfter(kLongestWait),
                    .answer_by = agentlink::DeadlineAfter(kLongestCall - kAnswerMargin),
                    .abandoned = abandoned.get()};
    std::promise<Answer> promise;
    Running call{.addressee = invocation.addressee,
                 .given_up_at = agentlink::DeadlineAfter(kLongestCall),
                 .abandoned = std::move(abandoned),
                 .answer = promise.get_future()};
    try {
      call.thread = std::thread([this, tool = invocation.tool, request = std::move(request),
                                 promise = std::move(promise)]() mutable {
        promise.set_value(tool->run(request));
        eventfd_write(finished_.get(), 1);
      });
    } catch (const std::system_error&) {  // The sandbox's limit on processes.
      return Refuse(invocation.addressee, busy);
    }
    running_.push_back(std::move(call));
  }

  static void Abandon(Running& call) {
    call.wanted = false;
    eventfd_write(call.abandoned.get(), 1);
  }

  void Refuse(const Addressee& addressee, const Error& error) {
    Answer answer = Answer::Of(error);
    answer.report.Json("mail_waiting", "null");
    Write(ResultLine(offer_, addressee, answer));
  }

  void Write(std::string_view line) {
    if (!WriteAll(STDOUT_FILENO, line)) is_open_ = false;
  }

  const Offer& offer_;
  Fd finished_{eventfd(0, EFD_CLOEXEC)};
  std::list<Running> running_;
  std::string line_;
  bool is_open_ = true;
};

}  // namespace

Answer Answer::Of(const Error& error) {
  return {Report()
              .Text("error", CodeName(error.code))
              .Text("message", Fitting(error.message, kToolBudget - 100)),
          /*failed=*/true};
}

int ServeStdio(const Offer& offer) { return StdioServer(offer).Run(); }

}  // namespace bulkhead::mcp
