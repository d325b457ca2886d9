#pragma once

// Runs one agent again on its recorded input, and compares what it does with the record.

#include <deque>
#include <map>
#include <set>

#include "frontends/cli/agent_lines.h"
#include "frontends/cli/console.h"
#include "frontends/cli/replay_script.h"

namespace bulkhead::cli {

// Where a replay first differed from its script.
struct Divergence {
  std::optional<RecordedAction> expected;  // Nothing if the original did no more.
  std::optional<RecordedAction> actual;
  std::string instead;  // Without `actual`: "sent nothing for 30s".
  std::optional<wire::Message> last_mail;
};

// Gives the agent each recorded input once all the actions before it have been repeated, and shows
// what the agent prints.
class Replayer {
 public:
  // `channel` must act in the replay's session. Without `timeout`, the wait for each step follows
  // the original's pace.
  Replayer(agentlink::Channel& channel, Console& console, const ReplayScript& script,
           std::optional<Duration> timeout)
      : channel_(channel), console_(console), script_(script), timeout_(timeout) {}

  Result<std::optional<Divergence>> Run();

  uint64_t mail_given() const { return mail_given_; }
  uint64_t actions_matched() const { return actions_matched_; }

 private:
  using Clock = std::chrono::steady_clock;

  Result<void> Give(core::ReplayInput input, bool came_back);
  Result<std::optional<Divergence>> Expect(const RecordedAction& expected, Duration timeout);
  Result<std::optional<Divergence>> ExpectEnd(const RecordedEnd& recorded_end, Duration timeout);
  Result<bool> AwaitIdle(Duration timeout);
  Result<void> Listen(Clock::time_point until);
  Result<void> OnEvent(const wire::Body& event);
  Result<void> CatchUp();
  Result<void> OnEvents(const agentlink::Answered& answered);
  Result<bool> OnOutput(const agentlink::Answered& answered);

  agentlink::Channel& channel_;
  Console& console_;
  const ReplayScript& script_;
  std::optional<Duration> timeout_;
  AgentLines lines_{console_.style()};

  std::optional<agentlink::CallId> event_call_;
  std::optional<agentlink::CallId> output_call_;
  uint64_t event_cursor_ = 0;
  std::optional<std::string> output_cursor_;

  std::deque<RecordedAction> actions_;  // The replay's actions that are not yet compared.
  std::optional<std::string> ended_;    // How its life ended, once it has.
  std::map<wire::MessageId, wire::MessageId> in_replay_;  // The replay's ids, by the original's.
  // The original's ids of mail, by the replay's.
  std::map<wire::MessageId, wire::MessageId> in_original_;
  std::set<wire::MessageId> may_come_back_;
  std::set<wire::MessageId> unread_;
  std::optional<wire::Message> last_mail_;
  uint64_t mail_given_ = 0;
  uint64_t actions_matched_ = 0;
};

}  // namespace bulkhead::cli
