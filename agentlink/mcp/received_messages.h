#pragma once

// The mail that an MCP server has received and its model has not finished with.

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

// An MCP client may drop a result without saying so. So a message stays held, and is offered again,
// until the model names it. What is still here when the process ends goes back to its mailbox. Any
// thread may call the methods.
class ReceivedMessages {
 public:
  struct Outstanding {
    std::vector<wire::MessageId> unseen;
    std::vector<wire::MessageId> to_answer;  // Requests that have been seen.
    std::vector<wire::MessageId> awaited;  // The model's requests whose replies are not yet shown.
  };

  ReceivedMessages(ChannelPool& channels, std::optional<std::string> session);

  // Returns the oldest unseen messages. If there are none, waits for one until `until`, until
  // `abandoned` is readable, or until a later call takes this one's place.
  Result<std::vector<wire::Message>> Unseen(const BrokerConnection& broker, size_t most,
                                            agentlink::Deadline until, int abandoned);
  // Acknowledges messages. A request stays held, but is not offered again.
  Result<void> MarkSeen(const BrokerConnection& broker, const std::vector<wire::MessageId>& ids);

  void Await(wire::MessageId request);
  void Forget(wire::MessageId id);  // A message that was answered, or a request that has ended.

  // Leaves out what has since been cancelled or taken back.
  Result<Outstanding> ListOutstanding(const BrokerConnection& broker);

 private:
  struct Held {
    wire::Message message;
    bool seen = false;
  };

  // StartRecv and FinishRecv need `reading_` to be locked.
  Result<void> StartRecv(size_t most, agentlink::Deadline until);
  Result<bool> FinishRecv(agentlink::Deadline until, std::span<const int> wake);

  Result<void> DropReleased(const BrokerConnection& broker);
  std::vector<wire::Message> Oldest(size_t most);
  void RenewLeases(const std::stop_token& stop);

  ChannelPool& channels_;
  const std::optional<std::string> session_;

  Fd overtaken_;  // Readable while a call waits for `reading_`.
  std::mutex reading_;
  ChannelPool::Loan reader_;  // The channel that holds all the messages.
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
