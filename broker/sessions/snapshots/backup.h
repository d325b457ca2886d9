#pragma once

// The file that `bulkhead backup` writes; docs/internals/formats.md has the format. Everything here
// blocks.

#include "base/path.h"
#include "broker/sessions/snapshots/packer.h"

namespace bulkhead::snapshots {

// The index is outside the archive, so that it can be read without unpacking that.
struct BackupIndex {
  std::vector<std::string> sessions;
  std::optional<wire::Bytes> web_token;

  BH_FIELDS(sessions, web_token)
};

// Adds a session, whose name is claimed, as it was at `cut`, and its snapshots.
Result<void> PackSession(Packer& packer, const std::string& name,
                         const sessions::SessionFolder& folder, const Snapshot& cut,
                         const SharedStores& stores, bool with_secrets);

Result<BackupIndex> ReadBackupIndex(const Fd& file);

// One session of a backup that has been unpacked.
struct BackedUpSession {
  static BackedUpSession In(const fs::path& unpacked, const std::string& name) {
    return {{unpacked / "sessions" / name}};
  }
  Snapshot cut() const { return {{folder.root / "current"}}; }

  // Has the cut, and what of a session's folder is not in a snapshot.
  sessions::SessionFolder folder;
};

// Unpacks the file in `job.into`, and stores the artifacts of `sessions`.
Result<SnapshotNeeds> UnpackBackup(const Fd& file, const std::vector<std::string>& sessions,
                                   const SharedStores& stores, const imports::ImportJob& job);

// Fills a new session's folder, on the same file system, and leaves the cut's ledger where it is.
Result<void> MoveIntoPlace(const BackedUpSession& session, const sessions::SessionFolder& to,
                           const std::stop_token& stop);

}  // namespace bulkhead::snapshots
