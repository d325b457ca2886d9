#include "broker/sessions/snapshots/snapshot.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/fs/copy.h"
#include "base/fs/files.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/sandboxes/backend/layering.h"
#include "protocol/wire/codec.h"
#include "storage/keys.h"

namespace bulkhead::snapshots {
namespace {

using sandbox::Volume;

constexpr size_t kLengthBytes = 4;

Result<void> Link(const fs::path& from, const fs::path& to, const std::stop_token& stop) {
  BH_TRY(CopyTree({.layers = {from}, .stop = stop}, to));
  return {};
}

// A volume's own small files are copied and not linked, since they are written in place.
Result<void> CopyMarks(const Volume& from, const Volume& to) {
  std::error_code error;
  fs::create_directories(to.folder, error);
  for (const auto mark : {&Volume::pins, &Volume::stamp, &Volume::unconfirmed, &Volume::whole}) {
    if (!error && fs::exists((from.*mark)(), error))
      fs::copy_file((from.*mark)(), (to.*mark)(), error);
  }
  if (error) return SystemError(error.value(), "cannot write " + to.folder.native());
  return {};
}

// What the volume has written and what it was forked from become the copy's base.
Result<uint64_t> CopyVolume(const SnapshotSources& sources, const std::string& name,
                            const Volume& to) {
  const Volume from{sources.session.volumes() / name};
  const sandbox::VolumeLayers footing = sandbox::VolumeLayersOf(from, sources.layers);
  std::map<fs::path, std::vector<fs::path>> parts = {{Volume{}.workspace(), footing.workspace},
                                                     {Volume{}.home(), footing.home}};
  for (const Volume& layer : {from, from.base()}) {
    for (const std::string& root : NamesIn(layer.roots())) {
      std::vector<fs::path>& beneath = parts[Volume{}.root(root)] = footing.root;
      beneath.insert(beneath.begin(), sandbox::Layer{sources.layers / root}.root());
    }
  }
  BH_TRY(CopyMarks(from, to));
  uint64_t size = 0;
  for (auto& [part, beneath] : parts) {
    TreeCopy copy{.layers = {from.folder / part, from.base().folder / part},
                  .changing = 1,
                  .beneath = std::move(beneath),
                  .stop = sources.stop};
    if (sources.earlier) {
      copy.earlier = {Volume{sources.earlier->folder.volumes() / name}.base().folder / part};
    }
    BH_ASSIGN(const uint64_t copied, CopyTree(copy, to.base().folder / part));
    size += copied;
    // An empty part would cost every start an overlay.
    rmdir((to.base().folder / part).c_str());
  }
  return size;
}

Result<void> RestoreVolume(const Volume& from, const Volume& to, bool is_plain,
                           const std::stop_token& stop) {
  BH_TRY(CopyMarks(from, to));
  if (!is_plain) return Link(from.base().folder, to.base().folder, stop);
  std::vector<fs::path> parts = {Volume{}.workspace(), Volume{}.home()};
  for (const std::string& root : NamesIn(from.base().roots())) {
    parts.push_back(Volume{}.root(root));
  }
  for (const fs::path& part : parts) {
    BH_TRY(CopyTree({.layers = {from.base().folder / part}, .changing = 1, .stop = stop},
                    to.folder / part));
  }
  return {};
}

// False at the end of the file.
Result<bool> ReadPart(const Fd& file, std::string& onto, off_t size) {
  std::string length(kLengthBytes, '\0');
  const ssize_t count = read(file.get(), length.data(), length.size());
  if (count == 0) return false;
  const uint64_t wanted = storage::LastNumber(length);
  const size_t start = onto.size();
  if (count == std::ssize(length) && wanted <= static_cast<uint64_t>(size)) {
    onto.resize(start + wanted);
    if (read(file.get(), &onto[start], wanted) == static_cast<ssize_t>(wanted)) return true;
  }
  return Error{Code::kStorage, "the snapshot's ledger is damaged"};
}

}  // namespace

Result<SnapshotInfo> Snapshot::ReadInfo() const {
  BH_ASSIGN(const std::string packed, ReadFile(info(), kGiB));
  Result<SnapshotInfo> read = wire::Decode<SnapshotInfo>(packed);
  if (read) return read;
  return Fail(Code::kStorage, "the snapshot {} is damaged: {}", name(), read.error().message);
}

Result<void> Snapshot::WriteInfo(const SnapshotInfo& written) const {
  return ReplaceFile(info(), wire::Encode(written), /*sync=*/false);
}

Result<Snapshot> FindSnapshot(const sessions::SessionFolder& session, const std::string& name) {
  const std::vector<std::string> names = session.SnapshotNames();
  if (std::ranges::count(names, name) > 0) return Snapshot{{session.snapshots() / name}};
  return Fail(Code::kNotFound, "there is no snapshot {}{}; `bulkhead snapshots SESSION` lists them",
              Excerpt(name), DidYouMean(name, names));
}

std::vector<std::pair<Snapshot, SnapshotInfo>> ListSnapshots(
    const sessions::SessionFolder& session) {
  std::vector<std::pair<Snapshot, SnapshotInfo>> all;
  for (const std::string& name : session.SnapshotNames()) {
    const Snapshot snapshot{{session.snapshots() / name}};
    if (Result<SnapshotInfo> info = snapshot.ReadInfo())
      all.emplace_back(snapshot, std::move(*info));
  }
  std::ranges::sort(all, {}, [](const auto& one) { return one.second.taken_at; });
  return all;
}

Result<void> ShareInputs(const sessions::SessionFolder& from, const sessions::SessionFolder& to,
                         const std::stop_token& stop) {
  BH_TRY(Link(from.seeds(), to.seeds(), stop));
  return Link(from.recordings(), to.recordings(), stop);
}

Result<uint64_t> CopyFiles(const SnapshotSources& sources, const Snapshot& to) {
  BH_TRY(ShareInputs(sources.session, to.folder, sources.stop));
  TreeCopy logs{.layers = {sources.session.logs()}, .changing = 1, .stop = sources.stop};
  if (sources.earlier) logs.earlier = {sources.earlier->folder.logs()};
  BH_ASSIGN(uint64_t size, CopyTree(logs, to.folder.logs()));
  for (const std::string& name : sources.volumes) {
    const Result<uint64_t> copied = CopyVolume(sources, name, {to.folder.volumes() / name});
    if (!copied) return Fail(copied.error().code, "{}: {}", name, copied.error().message);
    size += *copied;
  }
  return size;
}

Result<void> Restore(const Snapshot& snapshot, const std::string& name,
                     const std::set<std::string>& plain, const sessions::SessionFolder& to,
                     const std::stop_token& stop) {
  BH_TRY(Link(snapshot.folder.root, to.snapshots() / name, stop));
  return RestoreContent(snapshot, plain, to, stop);
}

Result<void> RestoreContent(const Snapshot& snapshot, const std::set<std::string>& plain,
                            const sessions::SessionFolder& to, const std::stop_token& stop) {
  const sessions::SessionFolder& from = snapshot.folder;
  BH_TRY(ShareInputs(from, to, stop));
  BH_TRY(CopyTree({.layers = {from.logs()}, .changing = 1, .stop = stop}, to.logs()));
  for (const std::string& volume : NamesIn(from.volumes())) {
    BH_TRY(RestoreVolume({from.volumes() / volume}, {to.volumes() / volume}, plain.contains(volume),
                         stop));
  }
  return {};
}

Result<void> SyncAll(const fs::path& folder) {
  BH_ASSIGN(const Fd opened, Open(folder, O_RDONLY | O_DIRECTORY));
  if (syncfs(opened.get()) != 0) return FailErrno("cannot sync {}", folder.native());
  return {};
}

void AppendRow(std::string& rows, std::string_view key, std::string_view value) {
  for (const std::string_view part : {key, value}) {
    storage::AppendNumber(rows, part.size(), kLengthBytes);
    rows += part;
  }
}

Result<storage::Batch> ReadRows(const Fd& ledger, const std::string& prefix) {
  struct stat status {};
  if (fstat(ledger.get(), &status) != 0) return FailErrno("cannot read a snapshot's ledger");
  storage::Batch batch;
  for (size_t bytes = 0; bytes < kMiB;) {
    storage::Batch::Change put{storage::Batch::Kind::kPut, prefix};
    BH_ASSIGN(const bool has_key, ReadPart(ledger, put.key, status.st_size));
    if (!has_key) break;
    BH_ASSIGN(const bool has_value, ReadPart(ledger, put.value, status.st_size));
    if (!has_value) return Error{Code::kStorage, "the snapshot's ledger is cut short"};
    bytes += put.key.size() + put.value.size();
    batch.changes.push_back(std::move(put));
  }
  return batch;
}

}  // namespace bulkhead::snapshots
