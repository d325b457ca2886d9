#pragma once

// A volume's folder on disk, and the copy of an agent's `files` that it starts from. Everything
// here blocks, and may run on any thread.

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::sandbox {

// The parts of a volume's folder.
struct Volume {
  fs::path workspace() const { return folder / "workspace"; }
  fs::path home() const { return folder / "home"; }
  // What the agent has written elsewhere, on the root whose uppermost layer has that name.
  fs::path root(const std::string& layer) const { return roots() / layer; }
  fs::path roots() const { return folder / "roots"; }
  // In a fork, what the volume had in the snapshot: a layer beneath the workspace, the home and
  // each root. It never changes, and shares its files with the snapshot.
  Volume base() const { return {folder / "base"}; }
  fs::path work() const { return folder / "work"; }  // The kernel's, for overlays.
  fs::path pins() const { return folder / "pins"; }  // The layers that it needs.
  fs::path lock() const { return folder / "lock"; }
  fs::path stamp() const { return folder / "stamp"; }  // Of the last seed it had.
  // The stamps of seeds that it may have had since, a line each.
  fs::path unconfirmed() const { return folder / "unconfirmed"; }
  fs::path conflicts() const { return folder / "conflicts"; }  // For `up` to tell.
  // If it exists, workspace() is all of the workspace, as it came from a remote box.
  fs::path whole() const { return folder / "whole"; }

  fs::path folder;
};

// Creates what is missing of a volume, and makes it usable by that user.
Result<void> PrepareVolume(const Volume& volume, uid_t uid, gid_t gid);

// Creates one folder of a volume if it is missing, and makes it usable by that user.
Result<void> PrepareFolder(const fs::path& part, uid_t uid, gid_t gid);

// An agent's `files`, as they were at one moment.
struct Seed {
  fs::path folder;         // Named after the stamp.
  std::string stamp;       // A digest of the content.
  bool is_update = false;  // The folder is instead an update: see seed_delivery.h.
};

// Copies `files` to `seeds`/STAMP, unless that is there already. An error names the file that is
// missing or cannot be copied. `home` is $BULKHEAD_HOME, which is left out of any folder.
Result<Seed> SnapshotFiles(const std::vector<topologies::File>& files, const fs::path& seeds,
                           const fs::path& home);

}  // namespace bulkhead::sandbox
