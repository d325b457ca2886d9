#pragma once

// A snapshot on disk; docs/internals/formats.md has the format. Everything here blocks.

#include <map>
#include <set>
#include <stop_token>

#include "base/fd.h"
#include "broker/core/session.h"
#include "broker/sessions/record.h"

namespace bulkhead::snapshots {

using Artifacts = std::map<std::string, core::GrantedArtifact>;  // By ref.

struct SnapshotInfo {
  sessions::SessionRecord record;
  uint32_t epoch = 0;  // No message of the session's has a later one.
  Instant taken_at;
  std::string taken_by;  // The client and call, so that a repeat of that takes nothing.
  uint64_t size = 0;
  uint64_t ledger_size = 0;
  Artifacts artifacts;

  BH_FIELDS(record, epoch, taken_at, taken_by, size, ledger_size, artifacts)
};

// A snapshot is laid out like a session's folder, without lives and secrets. Nothing in it ever
// changes.
struct Snapshot {
  std::string name() const { return folder.root.filename(); }
  fs::path info() const { return folder.root / "info"; }
  fs::path ledger() const { return folder.root / "ledger"; }

  Result<SnapshotInfo> ReadInfo() const;
  Result<void> WriteInfo(const SnapshotInfo& info) const;

  sessions::SessionFolder folder;
};

Result<Snapshot> FindSnapshot(const sessions::SessionFolder& session, const std::string& name);

// A session's snapshots, oldest first.
std::vector<std::pair<Snapshot, SnapshotInfo>> ListSnapshots(
    const sessions::SessionFolder& session);

struct SnapshotSources {
  sessions::SessionFolder session;  // In which nothing runs for now.
  std::set<std::string> volumes;
  fs::path layers;  // The template cache.
  std::optional<Snapshot> earlier;
  std::stop_token stop;
};

// Gives the bytes that it added to the disk.
Result<uint64_t> CopyFiles(const SnapshotSources& sources, const Snapshot& to);

// Fills a new session's folder, which then has the snapshot too, as `name`. A volume shares its
// files with the snapshot, unless it is among those that must be `plain` folders.
Result<void> Restore(const Snapshot& snapshot, const std::string& name,
                     const std::set<std::string>& plain, const sessions::SessionFolder& to,
                     const std::stop_token& stop);

// The same, but the session does not get the snapshot itself.
Result<void> RestoreContent(const Snapshot& snapshot, const std::set<std::string>& plain,
                            const sessions::SessionFolder& to, const std::stop_token& stop);

// What the lives of any session like it start from: its seeds and its recordings.
Result<void> ShareInputs(const sessions::SessionFolder& from, const sessions::SessionFolder& to,
                         const std::stop_token& stop);

// Puts on disk all that has been written below `folder`.
Result<void> SyncAll(const fs::path& folder);

// A ledger's file is its rows in a row, each without the session's prefix.
void AppendRow(std::string& rows, std::string_view key, std::string_view value);
// Puts for the next MiB or so of the file; none at its end.
Result<storage::Batch> ReadRows(const Fd& ledger, const std::string& prefix);

}  // namespace bulkhead::snapshots
