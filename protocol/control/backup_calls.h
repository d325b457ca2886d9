#pragma once

// The control API's calls that copy a whole home. Closing the connection cancels one that is under
// way.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/wire/calls.h"

namespace bulkhead::snapshots {

struct Backup {
  static constexpr wire::Operation kOp{.name = "backup", .needs = wire::CallNeeds::kStore};
  struct Answer {
    uint64_t size = 0;
    std::vector<std::string> sessions;
    std::vector<std::string> warnings;  // What the file lacks.

    BH_FIELDS(size, sessions, warnings)
  };

  wire::Bytes file;  // Absolute. It must not exist.
  std::optional<bool> with_secrets;
  std::vector<std::string> exclude;  // Sessions.

  BH_FIELDS(file, with_secrets, exclude)
};

// Makes stopped sessions. If any name is taken, it makes none.
struct RestoreBackup {
  static constexpr wire::Operation kOp{.name = "restore", .needs = wire::CallNeeds::kStore};
  struct Answer {
    std::vector<std::string> sessions;
    std::vector<std::string> warnings;

    BH_FIELDS(sessions, warnings)
  };

  wire::Bytes file;                   // Absolute.
  std::vector<std::string> sessions;  // By default all, and the web's token.
  std::optional<std::string> name;    // A new name for the one session.

  BH_FIELDS(file, sessions, name)
};

using BackupCalls = std::tuple<Backup, RestoreBackup>;

}  // namespace bulkhead::snapshots
