#pragma once

// The control API. The control socket also takes every operation of an agent's, done as the
// operator of the session that the frame's `session` names, by its name or its id. Calls here that
// act on one session take it from there too. inside_calls.h and protocol/control/template_calls.h
// have the rest.

#include <map>
#include <variant>

#include "protocol/control/provider.h"
#include "protocol/control/reports.h"
#include "protocol/control/tools.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

using core::AgentInfo;
using core::AgentState;
using core::DeadLetter;
using core::MailboxInfo;
using core::SessionInfo;
using core::SessionState;
using wire::Empty;
using wire::MessageId;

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
  static constexpr std::string_view kOp = "up";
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

// Which session the frame's `session` means now. It works while the store does not.
struct Identify {
  static constexpr std::string_view kOp = "identify";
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
  static constexpr std::string_view kOp = "progress";
  struct Answer {
    std::vector<std::string> lines;

    BH_FIELDS(lines)
  };

  BH_FIELDS()
};

// Starts the agents of a session that `up` held, and answers as `up` does.
struct Start {
  static constexpr std::string_view kOp = "start";
  using Answer = Up::Answer;

  BH_FIELDS()
};

// Answers once nothing of the session runs. Its output and mail can still be read.
struct Down {
  static constexpr std::string_view kOp = "down";
  struct Answer {
    std::optional<std::vector<std::string>> warnings;  // Of boxes that a provider still has.

    BH_FIELDS(warnings)
  };

  std::optional<std::string> why;  // For `ps`. By default, that the operator stopped it.
  std::optional<bool> ok;          // Its work is over, with this result, so `prune` may take it.

  BH_FIELDS(why, ok)
};

// Stops a session and deletes it. Given the id of one that is gone, it does nothing.
struct Remove {
  static constexpr std::string_view kOp = "rm";
  struct Answer {
    std::vector<std::string> unsaved;  // "coder: new commits", "2 unsettled messages"
    // If the session stays: one line that says why, and how to get the work or drop it.
    std::optional<std::string> kept;

    BH_FIELDS(unsaved, kept)
  };

  std::optional<bool> keep_unsaved;  // A session that has unsaved work is only stopped.

  BH_FIELDS(keep_unsaved)
};

// Deletes the sessions that have ended by themselves and have no unsaved work.
struct Prune {
  static constexpr std::string_view kOp = "prune";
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

// The frame's session, or without one all of them.
struct Ps {
  static constexpr std::string_view kOp = "ps";
  struct Answer {
    std::vector<SessionInfo> sessions;

    BH_FIELDS(sessions)
  };

  std::optional<bool> usage;

  BH_FIELDS(usage)
};

// Freezes an instance, all those of an agent, or the whole session, and answers once it has.
struct Pause {
  static constexpr std::string_view kOp = "pause";
  using Answer = Empty;

  std::optional<std::string> agent;

  BH_FIELDS(agent)
};

struct Resume {
  static constexpr std::string_view kOp = "resume";
  using Answer = Empty;

  std::optional<std::string> agent;

  BH_FIELDS(agent)
};

// Gives an instance, or all those of an agent, a new life, and answers once that has started.
struct Restart {
  static constexpr std::string_view kOp = "restart";
  using Answer = Empty;

  std::string agent;
  std::optional<bool> fresh;  // Deletes its volume first.

  BH_FIELDS(agent, fresh)
};

struct Output {
  std::string agent;
  std::string stream;  // stdout or stderr.
  Instant at;
  wire::Bytes data;  // Not whole lines, and not safe for a terminal.

  BH_FIELDS(agent, stream, at, data)
};

// A page of the agents' output, oldest first. It is empty when there is no more, unless `follow`
// makes the call wait for some or for the session to stop.
struct Logs {
  static constexpr std::string_view kOp = "logs";
  struct Answer {
    std::vector<Output> output;
    std::string cursor;
    bool stopped = false;  // The session is stopped, and this was the last of its output.

    BH_FIELDS(output, cursor, stopped)
  };

  std::optional<std::string> agent;   // An instance, or all those of an agent.
  std::optional<MessageId> message;   // The life that last held it.
  std::optional<std::string> cursor;  // From the last answer; or "end", to pass all there is.
  std::optional<bool> follow;
  std::optional<std::vector<std::string>> among;  // Nothing of any other agent or instance.

  BH_FIELDS(agent, message, cursor, follow, among)
};

// A page of the session's journal, likewise. Each event is a map with `event` and `at`;
// protocol/control/events.h has the rest.
struct Events {
  static constexpr std::string_view kOp = "events";
  struct Answer {
    std::vector<wire::Body> events;
    uint64_t cursor = 0;
    bool trimmed = false;  // Events after the cursor given are no longer kept.
    bool stopped = false;

    BH_FIELDS(events, cursor, trimmed, stopped)
  };

  std::optional<uint64_t> cursor;
  std::optional<bool> from_end;
  std::optional<bool> lives;  // Only the events of lives and of the session itself.
  std::optional<bool> follow;

  BH_FIELDS(cursor, from_end, lives, follow)
};

// A page of dead letters, oldest first; empty when there are no more.
struct DeadList {
  static constexpr std::string_view kOp = "dead_list";
  struct Answer {
    std::vector<DeadLetter> letters;

    BH_FIELDS(letters)
  };

  std::optional<MessageId> after;

  BH_FIELDS(after)
};

// Puts a dead letter back in its mailbox, with the same id and all its attempts.
struct DeadRetry {
  static constexpr std::string_view kOp = "dead_retry";
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct DeadDrop {
  static constexpr std::string_view kOp = "dead_drop";
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct BrokerStatus {
  static constexpr std::string_view kOp = "broker_status";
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
  static constexpr std::string_view kOp = "shutdown";
  using Answer = Empty;

  std::optional<bool> leave_running;

  BH_FIELDS(leave_running)
};

using Command =
    std::variant<Up, Identify, Progress, Start, Down, Remove, Prune, Ps, Pause, Resume, Restart,
                 Logs, Events, DeadList, DeadRetry, DeadDrop, BrokerStatus, Shutdown>;

}  // namespace bulkhead::control
