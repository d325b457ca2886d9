#include "broker/sessions/snapshots/bundle.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/folder_sink.h"
#include "base/fs/layered_folder.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/egress/mask.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/output_log.h"
#include "broker/sandboxes/imports/tar.h"
#include "broker/sessions/snapshots/packer.h"
#include "protocol/wire/codec.h"
#include "storage/blobs/upload.h"

namespace bulkhead::snapshots {
namespace {

void MaskLog(const fs::path& from, const fs::path& to, const std::vector<std::string>& secrets) {
  sandbox::OutputLog log(from, UINT64_MAX / 2);
  sandbox::OutputLog copy(to, UINT64_MAX / 2);
  std::map<sandbox::StdStream, egress::Mask> masks;  // These three are of one life.
  sandbox::OutputRecord last;
  uint64_t offset = 0;
  const auto append = [&](sandbox::StdStream stream, const std::string& data) {
    if (!data.empty()) copy.Append(last.life, stream, last.at, offset, data);
    offset += data.size();
  };
  const auto end_life = [&] {
    for (auto& [stream, mask] : std::exchange(masks, {})) append(stream, mask.Apply("", true));
    offset = 0;
  };
  for (sandbox::OutputPage page; !(page = log.Read(page.cursor, kMiB)).records.empty();) {
    for (sandbox::OutputRecord& record : page.records) {
      if (record.life != last.life) end_life();
      last = std::move(record);
      egress::Mask& mask = masks.try_emplace(last.stream, secrets).first->second;
      append(last.stream, mask.Apply(last.data, false));
    }
  }
  end_life();
}

// The logs are written anew in `scratch`, since a secret may be split between their records.
Result<void> AddMaskedSnapshot(Packer& packer, const Snapshot& snapshot,
                               const std::vector<std::string>& secrets, const fs::path& scratch) {
  BH_ASSIGN(const std::string info, ReadFile(snapshot.info(), kGiB));
  if (egress::Mask(secrets).Apply(info, true) != info) {
    return Error{Code::kDenied,
                 "the value of one of the session's secrets is also in its topology or params, "
                 "which cannot be overwritten; keep it out of those, or change it"};
  }
  for (const std::string& instance : NamesIn(snapshot.folder.logs())) {
    MaskLog(snapshot.folder.logs() / instance, scratch / instance, secrets);
  }
  BH_TRY(packer.AddTree(snapshot.folder.root, "snapshot", /*passed_over=*/"snapshot/logs"));
  std::error_code ignored;
  if (!exists(scratch, ignored)) return {};
  return packer.AddTree(scratch, "snapshot/logs");
}

Error Malformed(std::string_view what) {
  return Fail(Code::kInvalid, "it is not as Bulkhead writes it: {}", what);
}

// Whether what is below this folder is an agent's or a template's, and never followed.
bool HoldsContent(const fs::path& folder) {
  std::vector<std::string> parts(folder.begin(), folder.end());
  // In a backup, each snapshot's folder stands for an export's `snapshot`.
  if (parts.front() == "sessions") {
    const int above = parts.size() > 2 && parts[2] == "snapshots" ? 3 : 2;
    if (std::ssize(parts) <= above) return false;
    parts.erase(parts.begin(), parts.begin() + above);
    parts.front() = "snapshot";
  }
  if (parts.front() == "layers") return parts.size() == 3;
  if (parts.size() == 3) return parts[1] == "seeds";
  return parts.size() == 6 || (parts.size() == 5 && parts[4] != "roots");
}

// The broker opens by path all that is not an agent's or a template's, so no symlink may be there.
Result<void> RefuseStraySymlinks(const fs::path& root) {
  BH_ASSIGN(const LayeredFolder top, LayeredFolder::Open({root}));
  return top.Walk(
      [](const LayeredFolder& folder, const LayeredFolder::Entry& entry) -> Result<bool> {
        const std::string path = folder.path() + entry.name;
        if (entry.is_symlink()) return Malformed(Excerpt(path) + " is a symlink");
        return !HoldsContent(path);
      });
}

Result<FolderSink> OpenBelow(const fs::path& root, const fs::path& path) {
  BH_ASSIGN(Fd folder, Open(root, O_RDONLY | O_DIRECTORY));
  for (const fs::path& part : path) {
    if (!artifact::CheckName(part.native())) return Malformed("a mark leads outside");
    folder.Reset(openat(folder.get(), part.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder) return Malformed("it marks what it lacks");
  }
  return FolderSink(std::move(folder));
}

Result<void> ApplyMarks(const fs::path& root) {
  BH_ASSIGN(const std::string packed, ReadFile(root / "marks", kGiB));
  BH_ASSIGN(const OverlayMarks marks, wire::Decode<OverlayMarks>(packed));
  for (const wire::Bytes& opaque : marks.opaque) {
    BH_ASSIGN(const FolderSink folder, OpenBelow(root, opaque.data));
    BH_TRY(Reworded(folder.MarkOpaque(), "cannot mark " + Excerpt(opaque.data)));
  }
  for (const wire::Bytes& whiteout : marks.whiteouts) {
    const fs::path path = whiteout.data;
    BH_ASSIGN(const FolderSink folder, OpenBelow(root, path.parent_path()));
    BH_TRY(Reworded(folder.AddNode(path.filename(), S_IFCHR),
                    "cannot mark " + Excerpt(whiteout.data)));
  }
  return {};
}

Result<void> StoreArtifact(const fs::path& path, const artifact::Digest& digest,
                           wire::ArtifactKind kind, const SharedStores& stores,
                           const imports::ImportJob& job) {
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY));
  storage::Upload upload(stores.blobs, kind, job.max_entries);
  std::string piece(kMiB, '\0');
  while (const ssize_t count = read(file.get(), piece.data(), piece.size())) {
    if (count < 0) return FailErrno("cannot read {}", path.native());
    BH_TRY(upload.Write(upload.position(), std::string_view(piece).substr(0, count)));
  }
  BH_ASSIGN(const storage::StoredArtifact stored, upload.Finish());
  if (stored.digest != digest) return Malformed("an artifact does not match its name");
  return upload.Publish(/*durable=*/false);
}

Result<void> RenameLayersOf(const Snapshot& snapshot, SnapshotInfo info,
                            const std::function<void(std::string&)>& rename) {
  for (auto& [agent, prepared] : info.record.prepared) {
    for (sandbox::Root& root : prepared.roots) std::ranges::for_each(root.layers, rename);
    if (prepared.snapshot) rename(*prepared.snapshot);
  }
  const fs::path volumes = snapshot.folder.volumes();
  for (const std::string& volume : NamesIn(volumes)) {
    BH_TRY(sandbox::RenameLayers({volumes / volume}, rename));
  }
  return snapshot.WriteInfo(info);
}

}  // namespace

Result<SessionExport::Answer> WriteBundle(const Snapshot& snapshot, const SharedStores& stores,
                                          const secrets::Secrets& secrets, const fs::path& file,
                                          const std::stop_token& stop) {
  std::vector<std::string> values;
  values.reserve(secrets.size());
  for (const auto& [name, value] : secrets) values.push_back(value);
  values = egress::WithEscapedForms(std::move(values));
  BH_ASSIGN(const SnapshotInfo info, snapshot.ReadInfo());
  BH_ASSIGN(const auto packer, Packer::Create(file, Packer::Tar::kGnu, values, stop));
  const fs::path scratch = snapshot.folder.root.parent_path() / ('.' + RandomHex(8));
  const Result<void> added = AddMaskedSnapshot(*packer, snapshot, values, scratch);
  (void)RemoveTree(scratch);
  BH_TRY(added);
  BH_TRY(packer->AddNeeds(snapshot, stores));
  BH_ASSIGN(const uint64_t size, packer->Finish({.name = info.record.name}));
  return SessionExport::Answer{size, packer->masked_files()};
}

Result<std::string> DigestOfStart(const Fd& file, uint64_t size, const std::stop_token& stop) {
  artifact::Sha256 hash;
  std::string piece(kMiB, '\0');
  for (uint64_t at = 0; at < size;) {
    if (stop.stop_requested()) return Error{Code::kCancelled, "it was cancelled"};
    const ssize_t count =
        pread(file.get(), piece.data(), std::min(piece.size(), size - at), static_cast<off_t>(at));
    if (count <= 0) return FailErrno("cannot read the file");
    hash.Add(std::string_view(piece).substr(0, count));
    at += count;
  }
  return hash.Finish().ref();
}

Result<BundleLabel> ReadLabel(const Fd& file) {
  const Error foreign{Code::kInvalid,
                      "it is not a file from `bulkhead export` or `backup`, or is cut short"};
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return foreign;
  std::string frame(kLabelFrameSize, '\0');
  const off_t start = status.st_size - std::ssize(frame);
  if (pread(file.get(), frame.data(), frame.size(), start) != std::ssize(frame) ||
      !frame.starts_with(kSkippedFrame)) {
    return foreign;
  }
  uint32_t size = 0;
  std::memcpy(&size, &frame[8], sizeof size);
  Result<BundleLabel> label =
      wire::Decode<BundleLabel>(std::string_view(frame).substr(12, le32toh(size)));
  if (!label || std::cmp_not_equal(label->size, start)) return foreign;
  if (label->format <= kBundleFormat) return label;
  return Fail(Code::kUnsupported, "it has format {}, and this Bulkhead reads up to {}; upgrade it",
              label->format, kBundleFormat);
}

Result<BundleLabel> UnpackArchive(const Fd& file, const imports::ImportJob& job) {
  BH_ASSIGN(BundleLabel label, ReadLabel(file));
  BH_ASSIGN(const std::string digest, DigestOfStart(file, label.size, job.stop));
  if (digest != label.digest) return Error{Code::kInvalid, "it is damaged; copy it again"};
  imports::ImportMeter meter(job);
  BH_ASSIGN(imports::RootWriter tree, imports::RootWriter::Create(job.into, meter));
  BH_TRY(imports::UnpackTar(file.get(), tree, meter));
  BH_TRY(RefuseStraySymlinks(job.into));
  BH_TRY(ApplyMarks(job.into));
  return label;
}

Result<SnapshotNeeds> AdoptNeeds(const BundleLabel& label, const std::vector<Snapshot>& snapshots,
                                 const std::set<std::string>& kept, const SharedStores& stores,
                                 const imports::ImportJob& job) {
  const auto rename = [&](std::string& key) {
    if (kept.contains(key)) return;
    key = artifact::Sha256::Of("imported " + label.digest + key).hex().substr(0, key.size());
  };
  Artifacts artifacts;
  for (const Snapshot& snapshot : snapshots) {
    BH_ASSIGN(SnapshotInfo info, snapshot.ReadInfo());
    artifacts.insert(info.artifacts.begin(), info.artifacts.end());
    for (const auto& [agent, stamp] : info.record.seeds) {
      if (!artifact::Digest::FromHex(stamp)) return Malformed("a seed has no digest for a name");
    }
    BH_TRY(RenameLayersOf(snapshot, std::move(info), rename));
  }
  SnapshotNeeds needs;
  for (const auto& [ref, stored] : artifacts) {
    BH_ASSIGN(const artifact::Digest name, artifact::ParseRef(ref));
    const fs::path path = job.into / "artifacts" / name.hex();
    needs.pins.push_back(stores.blobs->Pin(name));
    BH_TRY(StoreArtifact(path, name, stored.kind, stores, job));
    unlink(path.c_str());  // So that no more than one is on the disk twice.
  }
  for (const std::string& key : NamesIn(job.into / "layers")) {
    const sandbox::Layer layer{job.into / "layers" / key};
    BH_ASSIGN(templates::CacheEntry entry, templates::ReadEntry(layer));
    const auto is_kept = [&](const std::string& each) { return kept.contains(each); };
    if (!std::ranges::all_of(entry.root.layers, is_kept)) {
      std::ranges::for_each(entry.root.layers, rename);
      BH_ASSIGN(entry, templates::Seal(layer, std::move(entry)));
    }
    needs.layers.emplace_back(layer, std::move(entry));
  }
  BH_TRY(SyncAll(job.into));
  return needs;
}

Result<UnpackedBundle> UnpackBundle(const Fd& file, const SharedStores& stores,
                                    const imports::ImportJob& job) {
  BH_ASSIGN(const BundleLabel label, UnpackArchive(file, job));
  const Snapshot snapshot{{job.into / "snapshot"}};
  BH_ASSIGN(SnapshotInfo info, snapshot.ReadInfo());
  // A provider is a program on the other machine, and would be run here even to stop the session.
  info.record.source.providers.reset();
  BH_TRY(snapshot.WriteInfo(info));
  // A layer's name stands for its recipe, and a file's word for that is not taken: other sessions
  // would be given the layer too.
  BH_ASSIGN(SnapshotNeeds needs, AdoptNeeds(label, {snapshot}, /*kept=*/{}, stores, job));
  return UnpackedBundle{snapshot, std::move(needs)};
}

}  // namespace bulkhead::snapshots
