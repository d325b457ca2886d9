#pragma once

// Decides which instances should be living: it starts what is wanted, follows backlogs, and ends
// lives that have timed out or are not needed.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "broker/core/roster.h"

namespace bulkhead::core {

class Scheduler {
 public:
  // `idle_replica` is how long a replica of a range may wait for work.
  Scheduler(Context& context, MessageFlow& flow, Roster& roster, Duration idle_replica)
      : context_(context), flow_(flow), roster_(roster), idle_replica_(idle_replica) {}

  // Marks as changed the agents that may need another sandbox for this mailbox.
  void NoteMail(std::string_view mailbox);
  // Starts and stops the lives of an agent that has been marked as changed.
  void Balance(const topologies::Agent& agent);

  // Marks as changed the agents for which a back-off or a timeout has run out.
  void Tick();
  std::optional<Instant> NextDeadline() const;

  // Whether nothing of the agent lives or is about to.
  bool IsAtRest(const topologies::Agent& agent) const;

 private:
  // The ready messages that ask for one template.
  struct Demand {
    std::optional<std::string> base;
    MessageId oldest;
    int64_t messages = 0;
  };
  struct Places {
    int64_t free = 0;
    int64_t spare = 0;    // Lives beyond the least that the range keeps.
    int64_t lacking = 0;  // Places wanted for work that the present lives cannot do.
  };

  bool IsDue(const std::string& agent, Instant when);
  void Supervise(const topologies::Agent& agent, Instance& instance);
  std::vector<Demand> DemandOn(const topologies::Agent& agent,
                               const std::vector<std::string>& mailboxes);
  static Places CountPlaces(const topologies::Agent& agent, const Roster::Crew& crew);
  void Grow(const topologies::Agent& agent, Roster::Crew& crew, Places& places);
  void Shrink(const topologies::Agent& agent, Roster::Crew& crew, Places& places);
  bool IsWaitingForWork(const Instance& instance) const;

  Context& context_;
  MessageFlow& flow_;
  Roster& roster_;
  Duration idle_replica_;
  std::map<std::string, Instant> next_look_;  // By agent.
  std::set<std::pair<Instant, std::string>> looks_;
};

}  // namespace bulkhead::core
