#include "broker/sessions/snapshots/backup.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/format.h"
#include "base/fs/copy.h"
#include "base/fs/files.h"
#include "protocol/wire/codec.h"
#include "topologies/names.h"

namespace bulkhead::snapshots {
namespace {

constexpr uint64_t kLargestIndex = 64 * kMiB;

Result<void> PackFileIfAny(Packer& packer, const fs::path& file, const std::string& path) {
  if (access(file.c_str(), F_OK) != 0) return {};
  BH_ASSIGN(const std::string bytes, ReadFile(file, kGiB));
  return packer.AddBytes(path, bytes);
}

Result<void> MoveIfAny(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0 || errno == ENOENT) return {};
  return FailErrno("cannot create {}", to.native());
}

// A layer keeps its name, so that `up FILE` finds it and what agents installed on it. But a setup
// that was run again here may have made other files under that name than the volumes stand on.
Result<std::set<std::string>> LayersThatKeepNames(const fs::path& unpacked, const fs::path& cache) {
  std::set<std::string> alike;
  std::map<std::string, templates::CacheEntry> entries;
  for (const std::string& key : NamesIn(unpacked)) {
    BH_ASSIGN(entries[key], templates::ReadEntry({unpacked / key}));
    const Result<templates::CacheEntry> here = templates::ReadEntry({cache / key});
    if (!here || here->kind != templates::Kind::kTemplate ||
        here->created_at == entries[key].created_at) {
      alike.insert(key);
    }
  }
  std::set<std::string> kept;
  for (const auto& [key, entry] : entries) {
    const auto is_alike = [&](const std::string& each) { return alike.contains(each); };
    if (std::ranges::all_of(entry.root.layers, is_alike)) kept.insert(key);
  }
  return kept;
}

}  // namespace

Result<void> PackSession(Packer& packer, const std::string& name,
                         const sessions::SessionFolder& folder, const Snapshot& cut,
                         const SharedStores& stores, bool with_secrets) {
  const BackedUpSession packed = BackedUpSession::In("", name);
  BH_TRY(packer.AddTree(cut.folder.root, packed.cut().folder.root));
  BH_TRY(packer.AddNeeds(cut, stores));
  for (const std::string& each : folder.SnapshotNames()) {
    const Snapshot snapshot{{folder.snapshots() / each}};
    BH_TRY(packer.AddTree(snapshot.folder.root, packed.folder.snapshots() / each));
    BH_TRY(packer.AddNeeds(snapshot, stores));
  }
  packer.ForgetHardLinks();
  for (const std::string& agent : NamesIn(folder.keys())) {
    BH_TRY(PackFileIfAny(packer, folder.keys() / agent, packed.folder.keys() / agent));
  }
  if (with_secrets) BH_TRY(PackFileIfAny(packer, folder.secrets(), packed.folder.secrets()));
  return PackFileIfAny(packer, folder.box_time(), packed.folder.box_time());
}

Result<BackupIndex> ReadBackupIndex(const Fd& file) {
  BH_ASSIGN(const BundleLabel label, ReadLabel(file));
  if (!label.index_size) return Error{Code::kInvalid, "it is an export; use `bulkhead import`"};
  const Error damaged{Code::kInvalid, "it is damaged; copy it again"};
  if (*label.index_size > std::min(label.size, kLargestIndex)) return damaged;
  std::string packed(*label.index_size, '\0');
  const auto start = static_cast<off_t>(label.size - packed.size());
  if (pread(file.get(), packed.data(), packed.size(), start) != std::ssize(packed)) return damaged;
  Result<BackupIndex> index = wire::Decode<BackupIndex>(packed);
  if (!index || !std::ranges::all_of(index->sessions, topologies::IsName)) return damaged;
  return index;
}

Result<SnapshotNeeds> UnpackBackup(const Fd& file, const std::vector<std::string>& sessions,
                                   const SharedStores& stores, const imports::ImportJob& job) {
  BH_ASSIGN(const BundleLabel label, UnpackArchive(file, job));
  std::vector<Snapshot> snapshots;
  for (const std::string& name : sessions) {
    const BackedUpSession session = BackedUpSession::In(job.into, name);
    snapshots.push_back(session.cut());
    for (const std::string& each : session.folder.SnapshotNames()) {
      snapshots.push_back({{session.folder.snapshots() / each}});
    }
  }
  BH_ASSIGN(const auto kept, LayersThatKeepNames(job.into / "layers", stores.layers));
  return AdoptNeeds(label, snapshots, kept, stores, job);
}

Result<void> MoveIntoPlace(const BackedUpSession& session, const sessions::SessionFolder& to,
                           const std::stop_token& stop) {
  using sessions::SessionFolder;
  const SessionFolder cut = session.cut().folder;
  BH_TRY(MakeFolders(to.root));
  for (const auto part : {&SessionFolder::snapshots, &SessionFolder::keys, &SessionFolder::secrets,
                          &SessionFolder::box_time}) {
    BH_TRY(MoveIfAny((session.folder.*part)(), (to.*part)()));
  }
  // Volumes and logs are copied, since they will change, and share files with the snapshots.
  const std::vector<std::string> volumes = NamesIn(cut.volumes());
  return RestoreContent(session.cut(), {volumes.begin(), volumes.end()}, to, stop);
}

}  // namespace bulkhead::snapshots
