#pragma once

// The C++ library for a program on the host that runs a team, Bulkhead::client.
//
//   BH_ASSIGN(Team team, Team::Up("team.yaml"));
//   BH_ASSIGN(const Reply reply, team.Ask({.to = "coder", .body = Body::Of("fix the parser")}));

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "agentlink/channel/channel.h"
#include "agentlink/client/client.h"
#include "frontends/library/event_stream.h"
#include "protocol/control/core_calls.h"
#include "topologies/builder.h"

namespace bulkhead {

namespace control {
struct Up;
}  // namespace control

struct UpOptions {
  std::optional<std::string> name;  // If that session exists, it is changed and resumed.
  std::map<std::string, std::string> params;
  std::map<std::string, std::string> secrets;  // One that is not here comes from the environment.
  std::optional<std::string> sandbox;          // Replaces every agent's kind.
  bool keep = false;
  std::filesystem::path program;  // `bulkhead`, which starts the broker. By default from PATH.
  bool tied = false;  // The session is removed, with all its work, when this process ends.
};

struct ExecOptions {
  std::string input;
  std::optional<Duration> timeout;  // Then the command is killed, and the error is kTimeout.
  size_t max_output = 64 << 20;     // With more, it is killed and the error is kTooLarge.
};

struct ExecResult {
  int exit_code = 0;  // 128 + N for signal N.
  std::string out;
  std::string err;
};

// A piece of what an agent printed: not whole lines, and not safe for a terminal.
struct LogPiece {
  std::string agent;
  std::string stream;  // stdout or stderr.
  Instant at;
  std::string data;
};

// The operator of one session, who can do all that an agent can. It starts a broker whenever there
// is none. For one thread at a time.
class Team : public agentlink::Client {
 public:
  // These return once the agents have started. Destroying the Team stops the session, and removes
  // it unless it has a `name`, `keep` or unsaved work, or an exception is on its way.
  static Result<Team> Up(const TopologyBuilder& topology, const UpOptions& options = {});
  static Result<Team> Up(const std::filesystem::path& file, const UpOptions& options = {});
  static Result<Team> Up(const UpOptions& options);  // Resumes the session named.

  // Joins a session, by its name or its id. Destroying the Team leaves it as it is.
  static Result<Team> Connect(const std::string& name, const std::filesystem::path& program = {});

  Team(Team&& other) noexcept;
  ~Team();

  const std::string& name() const;
  // Stands for this session wherever its name can, and never for a later one of that name.
  const std::string& id() const;
  const std::vector<std::string>& warnings() const;  // Of its start.

  // What destroying the Team does to the session.
  enum class Ending { kLeave, kStop, kRemove };
  void SetEnding(Ending ending);
  // Ends the session in that way now, and says how it went. Afterwards the ending is kLeave.
  Result<void> End();

  Result<core::SessionInfo> Ps(bool usage = false);
  Result<EventStream> Events(const EventOptions& options = {});
  // What all the agents have printed so far, or one.
  Result<std::vector<LogPiece>> Logs(const std::optional<std::string>& agent = {});

  // Runs a command in an agent's sandbox. It ends with the broker, so a restart fails it.
  Result<ExecResult> Exec(const std::string& agent, const std::vector<std::string>& argv,
                          const ExecOptions& options = {});
  // What the command of the last Exec had printed when that failed, as at its timeout.
  const ExecResult& last_exec() const { return last_exec_; }

  Result<std::vector<core::DeadLetter>> DeadLetters();
  Result<void> RetryDead(wire::MessageId message) { return Tell(control::DeadRetry{message}); }
  Result<void> DropDead(wire::MessageId message) { return Tell(control::DeadDrop{message}); }

  // The messages that wait for a person.
  Result<std::vector<core::PendingMessage>> Approvals();
  Result<void> Approve(wire::MessageId message) { return Tell(control::Approve{message}); }
  Result<void> Reject(wire::MessageId message, std::string reason = {}) {
    return Tell(control::Reject{message, std::move(reason)});
  }
  // Sets those limits of an agent's, or else of the session's, and gives every budget.
  Result<std::vector<core::BudgetInfo>> Budget(const core::BudgetLimits& limits = {},
                                               std::optional<std::string> agent = {});

  // Each gives the name of what it made. A fork is stopped until Up names it.
  Result<std::string> Snapshot(std::optional<std::string> name = {});
  Result<std::string> Fork(std::optional<std::string> snapshot = {},
                           std::optional<std::string> name = {});

  // Gives an agent or instance a new life. With `fresh`, its volume is deleted first.
  Result<void> Restart(std::string agent, bool fresh = false);
  Result<void> Pause(std::optional<std::string> agent = {});
  Result<void> Resume(std::optional<std::string> agent = {});
  Result<void> Down();    // Stops the session and keeps its data.
  Result<void> Remove();  // Stops it and deletes its data. A second call does nothing.

 private:
  struct State;
  Team(std::unique_ptr<agentlink::Channel> channel, std::unique_ptr<State> state);

  static Result<Team> Start(control::Up up, const UpOptions& options);
  // Another connection to the session.
  Result<std::unique_ptr<agentlink::Channel>> OpenChannel() const;

  // Makes a call whose answer says nothing.
  template <class Op>
  Result<void> Tell(const Op& op) {
    BH_TRY(channel().Call(op));
    return {};
  }

  std::unique_ptr<State> state_;
  ExecResult last_exec_;
};

}  // namespace bulkhead
