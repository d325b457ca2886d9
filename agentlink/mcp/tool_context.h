#pragma once

// What the tools of one server share.

#include <deque>

#include "agentlink/mcp/files.h"
#include "agentlink/mcp/received_messages.h"
#include "agentlink/mcp/tool.h"
#include "base/path.h"
#include "protocol/wire/calls.h"

namespace bulkhead::mcp {

// A session that the tools act in. An agent has only its own; the operator has one for each
// topology.
struct SessionAccess {
  std::string name;
  std::optional<std::string> session;  // Set only for the operator.
  std::vector<wire::Peer> send_to;
  std::vector<wire::Peer> hear_from;
};

// The message that `agentlink serve` started this agent's turn for.
struct ServedMessage {
  wire::MessageId message;
  std::optional<fs::path> defer_file;
};

class ToolContext;

// One call of a tool.
struct ToolCall {
  const ToolContext& context;
  const ToolRequest& request;
  const cli::Arguments& arguments;
  const SessionAccess& team;
  ReceivedMessages& received;
  BrokerConnection broker;
  std::vector<wire::MessageId> shown;  // Mail that is in this result, and so does not wait.
};

class ToolContext {
 public:
  using Action = std::function<Result<ToolResult>(ToolCall&)>;

  ToolContext(Connect connect, Files files, std::vector<SessionAccess> teams,
              std::optional<ServedMessage> turn = {});

  // Completes a tool, so that it takes a `team` if there are several, runs `action`, and adds a
  // summary of the waiting mail to its result.
  Tool Define(Tool tool, Action action);

  const Files& files() const { return files_; }
  const std::vector<SessionAccess>& teams() const { return teams_; }
  const std::optional<ServedMessage>& turn() const { return turn_; }

  // Lists, for a tool's description, the peers in `side` that are boards, or else those that take
  // messages. Returns an empty string if there are none.
  std::string DescribePeers(std::vector<wire::Peer> SessionAccess::*side, bool boards) const;

 private:
  Answer Run(const ToolRequest& request, const Action& action);

  ChannelPool channels_;
  Files files_;
  std::vector<SessionAccess> teams_;
  std::deque<ReceivedMessages> received_;  // One for each team.
  std::optional<ServedMessage> turn_;
};

// send, ask, wait, cancel, receive, reply, read, and those for boards if there are any.
std::vector<Tool> MailTools(ToolContext& context);
std::vector<Tool> BoardTools(ToolContext& context);

// WithAttachments adds the fields `attach` and `gitignore`, and StoreAttached stores what they
// name.
std::vector<ToolField> WithAttachments(const ToolContext& context, std::vector<ToolField> fields);
Result<std::vector<wire::Attachment>> StoreAttached(const ToolCall& call);

}  // namespace bulkhead::mcp
