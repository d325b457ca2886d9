#pragma once

// The operator's calls that start, watch, steer and end sessions and the broker. A call that acts
// on one session takes it from the frame's `session`, a name or an id. operations.h lists them all.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "protocol/control/core_calls.h"
#include "protocol/control/provider.h"
#include "protocol/control/reports.h"
#include "protocol/control/tools.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

using core::AgentInfo;
using core::AgentState;
using core::MailboxInfo;
using core::SessionInfo;
using core::SessionState;

inline constexpr std::string_view kFollowText = "Waits until there is something.";

// A session's id is its name, this mark, and digits. A name may be used again, and an id never is.
inline constexpr char kIdMark = '@';

inline std::string_view NameIn(std::string_view name_or_id) {
  return name_or_id.substr(0, name_or_id.find(kIdMark));
}
inline bool IsId(std::string_view name_or_id) { return NameIn(name_or_id) != name_or_id; }

// A process of the broker's machine, as in ProcessId.
struct Owner {
  int32_t pid = 0;
  uint64_t birth = 0;

  bool operator==(const Owner&) const = default;
  BH_FIELDS(pid, birth)
};

// A topology as its author wrote it, and what it needs to be read again anywhere.
struct TopologySource {
  wire::Bytes text;
  wire::Bytes path;                    // Absolute; `files` and `mounts` are relative to it.
  wire::Bytes home;                    // What ~ means.
  std::optional<std::string> sandbox;  // Replaces every agent's kind.
  std::map<std::string, std::string> params;
  imports::Surroundings surroundings;             // In which `tools` are found.
  std::optional<providers::Providers> providers;  // Each that it names.

  BH_FIELDS(text, path, home, sandbox, params, surroundings, providers)
};

// With a topology: starts a new session, or applies the difference to the one named and resumes
// it. Without: resumes the one named. Answers once the agents have started or failed to. A new
// session whose sandboxes cannot be made at all is removed again, and the call fails.
struct Up {
  static constexpr Operation kOp{.name = "up", .needs = CallNeeds::kStore};
  struct Answer {
    SessionInfo session;
    bool created = false;
    std::vector<std::string> changes;   // "added agent tester"
    std::vector<std::string> warnings;  // "coder runs without a sandbox"

    BH_FIELDS(session, created, changes, warnings)
  };

  std::optional<std::string> name;  // By default the topology's, with a number if that is taken.
  std::optional<TopologySource> topology;
  std::optional<bool> only_new;  // Fails with kConflict if `name` is taken.
  // Without a lead, the session also ends when all that is left of it is idle.
  std::optional<bool> end_when_idle;
  // Starts no agent until `start`, so that an opening message can be queued first.
  std::optional<bool> hold;
  std::map<std::string, std::string> secrets;  // Added to those that the session has.
  // Where they were read from, as paths without symlinks. It fails if `topology` shows one.
  std::optional<std::vector<wire::Bytes>> secret_files;
  // A new session is removed once no `tie` has held it for this long.
  std::optional<Duration> linger_ms;
  std::optional<Owner> owner;  // A new session is removed when that process ends.

  BH_FIELDS(name, topology, only_new, end_when_idle, hold, secrets, secret_files, linger_ms, owner)
};

// Tells which session the frame's `session` means now.
struct Identify {
  static constexpr Operation kOp{.name = "identify", .needs = CallNeeds::kNothing};
  struct Answer {
    std::string session_id;
    Instant created_at;

    BH_FIELDS(session_id, created_at)
  };

  BH_FIELDS()
};

// What this connection's `up` or `template_build` has had to say since the last such call. It waits
// until there is something. Closing the connection cancels their work.
struct Progress {
  static constexpr Operation kOp{.name = "progress", .needs = CallNeeds::kNothing};
  struct Answer {
    std::vector<std::string> lines;

    BH_FIELDS(lines)
  };

  BH_FIELDS()
};

// Starts the agents of a session that `up` held, and answers as `up` does.
struct StartHeld {
  static constexpr Operation kOp{"start"};
  using Answer = Up::Answer;

  BH_FIELDS()
};

// A stopped session's output and mail can still be read.
struct Down {
  static constexpr Operation kOp{.name = "down",
                                 .needs = CallNeeds::kSession,
                                 .summary = "Stop a session and keep its data",
                                 .details = "It answers once nothing of the session runs.",
                                 .route = {HttpMethod::kPost, "stop"},
                                 .method = {"down"}};
  struct Answer {
    std::optional<std::vector<std::string>> warnings;  // Of boxes that a provider still has.

    BH_FIELDS(warnings)
  };

  std::optional<std::string> why;  // For `ps`. By default, that the operator stopped it.
  std::optional<bool> ok;          // Its work is over, with this result, so `prune` may take it.

  BH_FIELDS(why, ok)
};

struct Remove {
  static constexpr Operation kOp{.name = "rm",
                                 .needs = CallNeeds::kStore,
                                 .summary = "Stop a session and delete its data",
                                 .details = "A second call with the session's id does nothing.",
                                 .route = {HttpMethod::kDelete, "", "It is gone."},
                                 .method = {"remove"}};
  struct Answer {
    std::vector<std::string> unsaved;  // "coder: new commits", "2 unsettled messages"
    // If the session stays: one line that says why, and how to get the work or drop it.
    std::optional<std::string> kept;

    BH_FIELDS(unsaved, kept)
    static RecordNotes Notes() {
      return {.fields = {{"unsaved", "The unsaved work that went with it."}}};
    }
  };

  std::optional<bool> keep_unsaved;  // A session that has unsaved work is only stopped.

  BH_FIELDS(keep_unsaved)
  static RecordNotes Notes() { return {.fields = {{.key = "keep_unsaved", .in_routes = false}}}; }
};

// Deletes the sessions that have ended by themselves and have no unsaved work.
struct Prune {
  static constexpr Operation kOp{.name = "prune", .needs = CallNeeds::kStore};
  struct Answer {
    std::vector<std::string> removed;
    // These three are by the session's name.
    std::map<std::string, std::string> passed_over;  // Why a stopped session stays.
    std::map<std::string, std::string> unsaved;      // The work that went with a session.
    std::map<std::string, std::string> failed;       // Why a session could not be removed.

    BH_FIELDS(removed, passed_over, unsaved, failed)
  };

  std::optional<bool> all;  // Every stopped session.
  std::optional<bool> dry_run;
  std::optional<Duration> older_than_ms;  // Only those in which nothing has happened for so long.

  BH_FIELDS(all, dry_run, older_than_ms)
};

// Describes the frame's session, or without one all of them.
struct Ps {
  static constexpr Operation kOp{.name = "ps", .needs = CallNeeds::kStore};
  struct Answer {
    std::vector<SessionInfo> sessions;

    BH_FIELDS(sessions)
  };

  std::optional<bool> usage;

  BH_FIELDS(usage)
  static RecordNotes Notes() { return {.fields = {{"usage", "Measures CPU, memory and disk."}}}; }
};

// `agent` is an instance, or stands for all those of an agent. It answers once they are frozen.
struct Pause {
  static constexpr Operation kOp{.name = "pause",
                                 .summary = "Freeze an agent, or all",
                                 .route = {HttpMethod::kPost, "pause"},
                                 .method = {"pause", 1}};
  using Answer = Empty;

  std::optional<std::string> agent;

  BH_FIELDS(agent)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern}}};
  }
};

struct Resume {
  static constexpr Operation kOp{.name = "resume",
                                 .summary = "Undo a pause",
                                 .route = {HttpMethod::kPost, "resume"},
                                 .method = {"resume", 1}};
  using Answer = Empty;

  std::optional<std::string> agent;

  BH_FIELDS(agent)
  static RecordNotes Notes() { return Pause::Notes(); }
};

// `agent` is as in Pause. It answers once the new lives have started.
struct RestartAgent {
  static constexpr Operation kOp{
      .name = "restart",
      .summary = "Give one agent a new life; with `fresh`, on an empty volume",
      .route = {HttpMethod::kPost, "restart"},
      .method = {.name = "restart", .positional = 1, .named = 1}};
  using Answer = Empty;

  std::string agent;
  std::optional<bool> fresh;

  BH_FIELDS(agent, fresh)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .required = true, .pattern = wire::kInstancePattern}}};
  }
};

struct Output {
  std::string agent;
  std::string stream;
  Instant at;
  wire::Bytes data;

  BH_FIELDS(agent, stream, at, data)
  static RecordNotes Notes() {
    return {
        "Output",
        "A piece of what an agent printed: not whole lines, and not safe for a terminal.",
        {{.key = "stream", .choices = {"stdout", "stderr"}}, {"at", "Milliseconds since 1970."}}};
  }
};

// Output comes oldest first. A page is empty when there is no more, unless `follow` makes the call
// wait for some or for the session to stop.
struct Logs {
  static constexpr Operation kOp{
      .name = "logs",
      .tokens = wire::kAnyToken,
      .summary = "A page of what the agents printed",
      .route = {HttpMethod::kGet, "logs", "Pieces, which need not be whole lines or characters."}};
  struct Answer {
    std::vector<Output> output;
    std::string cursor;
    bool stopped = false;  // The session is stopped, and this was the last of its output.

    BH_FIELDS(output, cursor, stopped)
  };

  std::optional<std::string> agent;  // An instance, or all those of an agent.
  std::optional<MessageId> message;
  std::optional<std::string> cursor;
  std::optional<bool> follow;
  std::optional<std::vector<std::string>> among;  // Leaves out every other agent and instance.

  BH_FIELDS(agent, message, cursor, follow, among)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {"message", "Gives the output of the life that last held it."},
                       {"cursor", "From the last answer; or \"end\", to pass all there is."},
                       {"follow", kFollowText},
                       {.key = "among", .in_routes = false}}};
  }
};

// The journal is read in pages, as Logs are. events.h has the keys of each event.
struct Events {
  static constexpr Operation kOp{
      .name = "events",
      .tokens = TokensWith(Grant::kTrace),
      .summary = "A page of the journal",
      .route = {HttpMethod::kGet, "events",
                "Events as `bulkhead trace --json` has them; none when there are no more."}};
  struct Answer {
    std::vector<wire::Body> events;
    uint64_t cursor = 0;
    bool trimmed = false;  // Events after the cursor given are no longer kept.
    bool stopped = false;

    BH_FIELDS(events, cursor, trimmed, stopped)
    static RecordNotes Notes() { return {.fields = {{.key = "events", .keys = {"event", "at"}}}}; }
  };

  std::optional<uint64_t> cursor;
  std::optional<bool> from_end;
  std::optional<bool> lives;
  std::optional<bool> follow;

  BH_FIELDS(cursor, from_end, lives, follow)
  static RecordNotes Notes() {
    return {.fields = {{"lives", "Only the events of lives and of the session, and no messages."},
                       {"follow", kFollowText}}};
  }
};

struct Graph {
  static constexpr Operation kOp{.name = "graph",
                                 .tokens = TokensWith(Grant::kTrace),
                                 .needs = CallNeeds::kSession,
                                 .summary = "What the topology declares",
                                 .route = {HttpMethod::kGet, "graph", "Its names and links."}};
  struct Node {
    std::string name;
    std::string kind;
    std::optional<std::string> description;

    BH_FIELDS(name, kind, description)
    static RecordNotes Notes() {
      return {"GraphNode",
              "",
              {{.key = "kind", .choices = {"agent", "queue", "topic", "board", "service"}}}};
    }
  };
  struct Link {
    std::string from;
    std::string to;
    bool approve = false;
    bool replies = true;
    bool artifacts = true;
    std::vector<uint16_t> ports;

    BH_FIELDS(from, to, approve, replies, artifacts, ports)
    static RecordNotes Notes() { return {"GraphLink"}; }
  };
  struct Answer {
    std::vector<Node> nodes;
    std::vector<Link> links;

    BH_FIELDS(nodes, links)
    static RecordNotes Notes() { return {"Graph"}; }
  };

  BH_FIELDS()
};

// Answers once the session has been removed. With `hold`, one that was started with `linger_ms`
// stays for as long as this connection does.
struct Tie {
  static constexpr Operation kOp{.name = "tie", .needs = CallNeeds::kSession};
  using Answer = wire::Empty;

  bool hold = false;

  BH_FIELDS(hold)
};

struct BrokerStatus {
  static constexpr Operation kOp{.name = "broker_status", .needs = CallNeeds::kNothing};
  struct Answer {
    int32_t pid = 0;
    std::string version;
    Instant started_at;
    uint64_t sessions = 0;
    uint64_t running = 0;
    std::optional<std::string> storage_error;  // Why writes are refused, while they are.
    std::optional<std::string> owner;          // What its boxes are tagged with, at any provider.
    // How agents with no `limits` are kept from harming others, and why any of it lacks a cgroup.
    // A broker finds out in the moments after it starts.
    std::optional<std::string> protection;
    std::optional<std::string> protection_gap;

    BH_FIELDS(pid, version, started_at, sessions, running, storage_error, owner, protection,
              protection_gap)
  };

  BH_FIELDS()
};

// The broker answers and exits. Sessions are stopped first, unless they are left running for the
// next broker to adopt.
struct Shutdown {
  static constexpr Operation kOp{.name = "shutdown", .needs = CallNeeds::kNothing};
  using Answer = Empty;

  std::optional<bool> leave_running;

  BH_FIELDS(leave_running)
};

using SessionCalls =
    std::tuple<Up, Identify, Progress, StartHeld, Down, Remove, Prune, Ps, Pause, Resume,
               RestartAgent, Logs, Events, Graph, Tie, BrokerStatus, Shutdown>;

}  // namespace bulkhead::control
