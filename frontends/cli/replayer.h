#pragma once

#include <deque>
#include <map>
#include <set>

#include "frontends/cli/agent_lines.h"
#include "frontends/cli/console.h"
#include "frontends/cli/replay_script.h"

namespace bulkhead::cli {

// Where a replay first left its script.
struct Departure {
  std::optional<RecordedAction> expected;  // Nothing if the original did no more.
  std::optional<RecordedAction> actual;
  std::string instead;  // Without `actual`: "sent nothing for 30s".
  std::optional<wire::Message> last_mail;
};

// Takes a rehearsal through a script. It gives each cue once all the deeds before it have come,
// and shows what the agent prints.
class Replayer {
 public:
  // `channel` is set to the rehearsal. Without `patience`, that follows from the original's pace.
  Replayer(agentlink::Channel& channel, Console& console, const Script& script,
           std::optional<Duration> patience)
      : channel_(channel), console_(console), script_(script), patience_(patience) {}

  Result<std::optional<Departure>> Run();

  uint64_t mail_given() const { return mail_given_; }
  uint64_t deeds_matched() const { return deeds_matched_; }

 private:
  using Clock = std::chrono::steady_clock;

  Result<void> Give(core::ReplayInput cue, bool came_back);
  Result<std::optional<Departure>> Expect(const RecordedAction& expected, Duration patience);
  Result<std::optional<Departure>> DropCurtain(const RecordedEnd& curtain, Duration patience);
  Result<bool> AwaitRest(Duration patience);
  Result<void> Listen(Clock::time_point until);
  Result<void> HearEvent(const wire::Body& event);
  Result<void> CatchUp();
  Result<void> HearEvents(const agentlink::Answered& answered);
  Result<bool> HearOutput(const agentlink::Answered& answered);

  agentlink::Channel& channel_;
  Console& console_;
  const Script& script_;
  std::optional<Duration> patience_;
  AgentLines lines_{console_.style()};

  std::optional<agentlink::CallId> event_call_;
  std::optional<agentlink::CallId> output_call_;
  uint64_t event_cursor_ = 0;
  std::optional<std::string> output_cursor_;

  std::deque<RecordedAction> deeds_;                        // The replay's, not yet compared.
  std::optional<std::string> ended_;                        // How its life did, unless it lives.
  std::map<wire::MessageId, wire::MessageId> in_replay_;    // By the original's id.
  std::map<wire::MessageId, wire::MessageId> in_original_;  // For mail, the other way.
  std::set<wire::MessageId> may_come_back_;
  std::set<wire::MessageId> unread_;
  std::optional<wire::Message> last_mail_;
  uint64_t mail_given_ = 0;
  uint64_t deeds_matched_ = 0;
};

}  // namespace bulkhead::cli
