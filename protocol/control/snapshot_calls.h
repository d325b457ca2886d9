#pragma once

// The control API's calls that copy a session. All but `import` act on the frame's session, which
// may be stopped. Closing the connection cancels one that is under way.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/control/replay_input.h"
#include "protocol/wire/calls.h"

namespace bulkhead::snapshots {

struct SnapshotListing {
  std::string name;
  Instant taken_at;
  uint64_t size = 0;  // What it added to the disk.

  BH_FIELDS(name, taken_at, size)
};

// Freezes the agents, takes one cut of the session, and lets them go on.
struct SnapshotTake {
  static constexpr wire::Operation kOp{
      .name = "snapshot",
      .summary = "Take a snapshot of the session, and give its name",
      .method = {.name = "snapshot", .positional = 1, .gives = "name"}};
  using Answer = SnapshotListing;

  std::optional<std::string> name;  // By default s1, s2 and so on.

  BH_FIELDS(name)
};

struct SnapshotList {
  static constexpr wire::Operation kOp{"snapshot_list"};
  struct Answer {
    std::vector<SnapshotListing> snapshots;  // Oldest first.

    BH_FIELDS(snapshots)
  };

  BH_FIELDS()
};

struct SnapshotRemove {
  static constexpr wire::Operation kOp{"snapshot_rm"};
  using Answer = wire::Empty;

  std::string name;

  BH_FIELDS(name)
};

struct Created {
  std::string name;  // Of a new session, which is stopped until `up` names it.
  std::string session_id;

  BH_FIELDS(name, session_id)
};

struct Fork {
  static constexpr wire::Operation kOp{
      .name = "fork",
      .summary = "Make a stopped copy of the session, and give the name by which `up` starts it",
      .method = {.name = "fork", .named = 2, .gives = "name"}};
  using Answer = Created;

  std::optional<std::string> snapshot;  // By default, a cut that is taken now.
  std::optional<std::string> name;      // By default the session's, with a number.

  BH_FIELDS(snapshot, name)
};

struct SessionExport {
  static constexpr wire::Operation kOp{"export"};
  struct Answer {
    uint64_t size = 0;
    std::vector<std::string> masked;  // The first few places in which a secret was overwritten.

    BH_FIELDS(size, masked)
  };

  wire::Bytes file;  // Absolute. It must not exist.
  std::optional<std::string> snapshot;

  BH_FIELDS(file, snapshot)
};

struct SessionImport {
  static constexpr wire::Operation kOp{.name = "import", .needs = wire::CallNeeds::kStore};
  using Answer = Created;

  wire::Bytes file;                 // Absolute.
  std::optional<std::string> name;  // By default the one that it had, with a number if need be.

  BH_FIELDS(file, name)
};

// A file or a symlink, before or after a change.
struct FileVersion {
  uint32_t mode = 0;  // As Git has it: 0100644, 0100755 or 0120000.
  uint64_t size = 0;
  std::optional<wire::Bytes> content;  // If it was asked for, and is no larger than 1 MiB.

  BH_FIELDS(mode, size, content)
};

struct FileChange {
  wire::Bytes path;
  std::optional<FileVersion> before;  // Missing for one that was added.
  std::optional<FileVersion> after;

  BH_FIELDS(path, before, after)
};

// A page of the changes to an instance's workspace, by path; empty when there are no more.
struct Diff {
  static constexpr wire::Operation kOp{"diff"};
  struct Answer {
    std::vector<FileChange> changes;

    BH_FIELDS(changes)
  };

  std::string agent;
  std::optional<std::string> since;  // A snapshot. By default, since the start or the fork.
  std::optional<wire::Bytes> after;  // The last path of the page before.
  std::optional<bool> content;
  std::optional<bool> all;  // With what is in folders called .git.

  BH_FIELDS(agent, since, after, content, all)
};

// Makes a session in which one instance of this one runs alone, and only when `cue` says so. All
// that it sends is held. It is removed once no `tie` holds it.
struct Rehearse {
  static constexpr wire::Operation kOp{"rehearse"};
  struct Answer {
    std::string name;
    std::vector<std::string> live_services;  // Those that it will really reach.
    std::string session_id;

    BH_FIELDS(name, live_services, session_id)
  };

  std::string instance;
  std::optional<std::string> run;  // A shell command, in place of the agent's.
  std::optional<bool> offline;     // It reaches no service. Recorded answers are still given.

  BH_FIELDS(instance, run, offline)
};

struct Cue : core::ReplayInput {
  static constexpr wire::Operation kOp{"cue"};
  struct Answer {
    std::optional<wire::MessageId> message;  // The id that `mail` was given.

    BH_FIELDS(message)
  };
};

using SnapshotCalls = std::tuple<SnapshotTake, SnapshotList, SnapshotRemove, Fork, SessionExport,
                                 SessionImport, Diff, Rehearse, Cue>;

}  // namespace bulkhead::snapshots
