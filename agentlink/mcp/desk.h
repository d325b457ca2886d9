#pragma once

// What the tools of one server share.

#include <deque>

#include "agentlink/mcp/files.h"
#include "agentlink/mcp/tool.h"
#include "agentlink/mcp/tray.h"
#include "protocol/wire/calls.h"

namespace bulkhead::mcp {

// An agent has one, its own. The operator has one for each topology.
struct Team {
  std::string name;
  std::optional<std::string> session;  // The operator's.
  std::vector<wire::Peer> send_to;
  std::vector<wire::Peer> hear_from;
};

// The message that `agentlink serve` started this agent's turn for.
struct Turn {
  wire::MessageId message;
  std::optional<std::filesystem::path> defer_file;
};

class Desk;

// One call of a tool.
struct Visit {
  const Desk& desk;
  const Request& request;
  const cli::Arguments& arguments;
  const Team& team;
  Tray& tray;
  Line line;
  std::vector<wire::MessageId> shown;  // Mail that is in this result, and so does not wait.
};

class Desk {
 public:
  using Action = std::function<Result<Report>(Visit&)>;

  Desk(Connect connect, Files files, std::vector<Team> teams, std::optional<Turn> turn = {});

  // Completes a tool: it takes a `team` if there are several, runs `action`, and says how the
  // mail stands.
  Tool Define(Tool tool, Action action);

  const Files& files() const { return files_; }
  const std::vector<Team>& teams() const { return teams_; }
  const std::optional<Turn>& turn() const { return turn_; }

  // The peers in `side` that are boards, or else those that take messages, for a description.
  // Empty if there are none.
  std::string DescribePeers(std::vector<wire::Peer> Team::*side, bool boards) const;

 private:
  Answer Run(const Request& request, const Action& action);

  Channels channels_;
  Files files_;
  std::vector<Team> teams_;
  std::deque<Tray> trays_;  // One for each team.
  std::optional<Turn> turn_;
};

// send, ask, wait, cancel, receive, reply, read, and those for boards if there are any.
std::vector<Tool> MailTools(Desk& desk);
std::vector<Tool> BoardTools(Desk& desk);

// `fields`, and then `attach` and `gitignore`; and what those name, stored.
std::vector<Field> WithAttachments(const Desk& desk, std::vector<Field> fields);
Result<std::vector<wire::Attachment>> StoreAttached(const Visit& visit);

}  // namespace bulkhead::mcp
