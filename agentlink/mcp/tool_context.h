#pragma once

// What the tools of one server share.

#include <deque>

#include "agentlink/mcp/files.h"
#include "agentlink/mcp/received_messages.h"
#include "agentlink/mcp/tool.h"
#include "protocol/wire/calls.h"

namespace bulkhead::mcp {

// An agent has one, its own. The operator has one for each topology.
struct SessionAccess {
  std::string name;
  std::optional<std::string> session;  // The operator's.
  std::vector<wire::Peer> send_to;
  std::vector<wire::Peer> hear_from;
};

// The message that `agentlink serve` started this agent's turn for.
struct ServedMessage {
  wire::MessageId message;
  std::optional<std::filesystem::path> defer_file;
};

class ToolContext;

// One call of a tool.
struct ToolCall {
  const ToolContext& desk;
  const ToolRequest& request;
  const cli::Arguments& arguments;
  const SessionAccess& team;
  ReceivedMessages& tray;
  BrokerConnection line;
  std::vector<wire::MessageId> shown;  // Mail that is in this result, and so does not wait.
};

class ToolContext {
 public:
  using Action = std::function<Result<ToolResult>(ToolCall&)>;

  ToolContext(Connect connect, Files files, std::vector<SessionAccess> teams,
              std::optional<ServedMessage> turn = {});

  // Completes a tool: it takes a `team` if there are several, runs `action`, and says how the
  // mail stands.
  Tool Define(Tool tool, Action action);

  const Files& files() const { return files_; }
  const std::vector<SessionAccess>& teams() const { return teams_; }
  const std::optional<ServedMessage>& turn() const { return turn_; }

  // The peers in `side` that are boards, or else those that take messages, for a description.
  // Empty if there are none.
  std::string DescribePeers(std::vector<wire::Peer> SessionAccess::*side, bool boards) const;

 private:
  Answer Run(const ToolRequest& request, const Action& action);

  ChannelPool channels_;
  Files files_;
  std::vector<SessionAccess> teams_;
  std::deque<ReceivedMessages> trays_;  // One for each team.
  std::optional<ServedMessage> turn_;
};

// send, ask, wait, cancel, receive, reply, read, and those for boards if there are any.
std::vector<Tool> MailTools(ToolContext& desk);
std::vector<Tool> BoardTools(ToolContext& desk);

// `fields`, and then `attach` and `gitignore`; and what those name, stored.
std::vector<ToolField> WithAttachments(const ToolContext& desk, std::vector<ToolField> fields);
Result<std::vector<wire::Attachment>> StoreAttached(const ToolCall& visit);

}  // namespace bulkhead::mcp
