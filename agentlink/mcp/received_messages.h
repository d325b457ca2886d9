#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "agentlink/mcp/broker_connection.h"
#include "base/fd.h"
#include "protocol/wire/messages.h"

namespace bulkhead::mcp {

// The mail that this process has taken and the model has not finished with. A client may drop a
// result without saying so, so a message stays held, and is offered again, until the model names
// it. What is still here when the process ends goes back to its mailbox. Any thread may use it.
class ReceivedMessages {
 public:
  struct Standing {
    std::vector<wire::MessageId> unseen;
    std::vector<wire::MessageId> to_answer;  // Requests that have been seen.
    std::vector<wire::MessageId> awaited;    // Its own, whose replies have not been shown.
  };

  ReceivedMessages(ChannelPool& channels, std::optional<std::string> session);

  // The oldest unseen messages. With none, it waits for one until `until`, until `abandoned` is
  // readable, or until a later call takes its place.
  Result<std::vector<wire::Message>> Unseen(const BrokerConnection& line, size_t most,
                                            agentlink::Deadline until, int abandoned);
  // Acknowledges messages, but for requests, which are only not offered again.
  Result<void> MarkSeen(const BrokerConnection& line, const std::vector<wire::MessageId>& ids);

  void Await(wire::MessageId request);
  void Forget(wire::MessageId id);  // A message that was answered, or a request that has ended.

  // Without what has since been cancelled or taken back.
  Result<Standing> Review(const BrokerConnection& line);

 private:
  struct Held {
    wire::Message message;
    bool seen = false;
  };

  // These two need `reading_`.
  Result<void> StartRecv(size_t most, agentlink::Deadline until);
  Result<bool> FinishRecv(agentlink::Deadline until, std::span<const int> wake);

  Result<void> DropReleased(const BrokerConnection& line);
  std::vector<wire::Message> Oldest(size_t most);
  void RenewLeases(const std::stop_token& stop);

  ChannelPool& channels_;
  const std::optional<std::string> session_;

  Fd overtaken_;  // Readable while a call waits for `reading_`.
  std::mutex reading_;
  ChannelPool::Loan reader_;  // The holder of everything here.
  // A `recv` cannot be withdrawn, so one that nobody waits for is left for the next caller.
  std::optional<agentlink::CallId> recv_;

  std::mutex mutex_;
  std::map<wire::MessageId, Held> held_;
  std::set<wire::MessageId> awaited_;
  std::optional<Duration> shortest_lease_;
  std::condition_variable_any lease_changed_;
  std::jthread renewer_;
};

}  // namespace bulkhead::mcp
