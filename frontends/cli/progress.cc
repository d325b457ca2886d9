#include "frontends/cli/progress.h"

#include <array>
#include <optional>

#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

using agentlink::Answered;
using agentlink::CallId;
using agentlink::Channel;

// Keeps one `progress` call in flight.
class ProgressReader {
 public:
  ProgressReader(Channel& channel, Console& console)
      : channel_(channel), console_(console), call_(channel.Start(control::Progress{})) {}
  ProgressReader(const ProgressReader&) = delete;
  ProgressReader& operator=(const ProgressReader&) = delete;
  ~ProgressReader() { channel_.Abandon(call_); }

  // A failure ends the progress only: the work's own answer says how that went.
  void OnAnswer(const Answered& answered) {
    if (answered.call != call_) return;
    call_ = kNoCall;
    const auto answer = answered.As<control::Progress::Answer>();
    if (!answer || answer->lines.empty()) return;
    for (const std::string& line : answer->lines) console_.Say(line, Tone::kFaint);
    heard_ = true;
    call_ = channel_.Start(control::Progress{});
  }

  // The work's answer overtakes lines that came between two calls. Calls are taken in order, so
  // those lines are here once a later call is answered.
  void CatchUp() {
    while (heard_ && call_ != kNoCall && channel_.Call(control::BrokerStatus{})) {
      const std::optional<Answered> answered = channel_.Take(call_);
      if (!answered) return;
      OnAnswer(*answered);
    }
  }

 private:
  static constexpr CallId kNoCall{0};

  Channel& channel_;
  Console& console_;
  CallId call_;
  bool heard_ = false;
};

}  // namespace

Result<Answered> AwaitWithProgress(Channel& channel, CallId call, const Interruption& interruption,
                                   Console& console) {
  ProgressReader listener(channel, console);
  const std::array wake = {interruption.fd()};
  while (!interruption.Happened()) {
    BH_ASSIGN(std::optional<Answered> answered, channel.Next({}, wake));
    if (!answered) continue;
    if (answered->call == call) {
      // The broker may be leaving, and another call would start the next.
      const bool is_off =
          answered->failure && answered->failure->ToError().code == Code::kCancelled;
      if (!is_off) listener.CatchUp();
      return std::move(*answered);
    }
    listener.OnAnswer(*answered);
  }
  channel.Abandon(call);
  return Error{Code::kCancelled, "interrupted"};
}

}  // namespace bulkhead::cli
