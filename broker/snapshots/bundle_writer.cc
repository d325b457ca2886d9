#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "agentlink/wire/codec.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/egress/mask.h"
#include "broker/sandbox/layered_folder.h"
#include "broker/sandbox/output_log.h"
#include "broker/snapshots/bundle.h"
#include "broker/templates/templates.h"

namespace bulkhead::snapshots {
namespace {

using sandbox::LayeredFolder;
constexpr size_t kPieceSize = kMiB;
constexpr size_t kMostNamed = 20;

class Packer {
 public:
  Packer(const secrets::Secrets& secrets, std::stop_token stop) : stop_(std::move(stop)) {
    for (const auto& [name, value] : secrets) secrets_.push_back(value);
  }

  // Or libarchive would first pad an unfinished entry, which may be as long as an agent likes.
  ~Packer() { archive_write_fail(writer_.get()); }

  std::vector<std::string> TakeMasked() { return std::move(masked_); }

  // The logs are written anew in `scratch`, since a secret may be split between their records.
  Result<void> AddSnapshot(const Snapshot& snapshot, const std::filesystem::path& scratch) {
    BH_ASSIGN(const std::string info, ReadFile(snapshot.info(), kGiB));
    if (Masked(info) != info) {
      return Error{Code::kDenied,
                   "the value of one of the session's secrets is also in its topology or params, "
                   "which cannot be overwritten; keep it out of those, or change it"};
    }
    for (const std::string& instance : host::ListFolder(snapshot.folder.logs())) {
      BH_TRY(MaskLog(snapshot.folder.logs() / instance, scratch / instance));
    }
    passed_over_ = "snapshot/logs";
    BH_TRY(AddTree(snapshot.folder.root, "snapshot"));
    std::error_code ignored;
    if (!exists(scratch, ignored)) return {};
    return AddTree(scratch, std::exchange(passed_over_, {}));
  }

  Result<void> Open(const Fd& file) {
    archive_write_set_format_gnutar(writer_.get());  // It takes any bytes in a name.
    BH_TRY(Check(archive_write_add_filter_zstd(writer_.get())));
    archive_write_set_bytes_in_last_block(writer_.get(), 1);
    return Check(archive_write_open_fd(writer_.get(), file.get()));
  }

  Result<void> AddTree(const std::filesystem::path& folder, const std::string& path) {
    BH_ASSIGN(const LayeredFolder opened, LayeredFolder::Open({folder}));
    if (!opened.exists()) return Fail(Code::kNotFound, "{} is missing", folder.native());
    return AddFolder(opened, path);
  }

  // It is named after its content, so a secret in it cannot be overwritten.
  Result<void> AddArtifact(const storage::BlobStore& blobs, const storage::StoredArtifact& stored) {
    egress::Mask mask(secrets_);
    std::string unchecked;
    for (uint64_t at = 0, total = 1; at < total;) {
      BH_ASSIGN(const storage::BlobStore::Piece piece, blobs.Read(stored, at, kPieceSize));
      total = piece.total;
      if (at == 0) BH_TRY(BeginFile("artifacts/" + stored.digest.hex(), total));
      at += piece.data.size();
      const std::string masked = mask.Apply(piece.data, at >= total);
      if (!(unchecked += piece.data).starts_with(masked)) {
        return Fail(Code::kDenied,
                    "the artifact {} holds one of the session's secrets; export a snapshot from "
                    "before it was stored, or change the secret with `bulkhead up --secrets`",
                    stored.digest.ref());
      }
      unchecked.erase(0, masked.size());
      BH_TRY(Write(masked));
    }
    return {};
  }

  Result<void> Close() {
    const std::string marks = wire::Encode(marks_);
    BH_TRY(BeginFile("marks", marks.size()));
    BH_TRY(Write(marks));
    return Check(archive_write_close(writer_.get()));
  }

 private:
  Result<void> MaskLog(const std::filesystem::path& from, const std::filesystem::path& to) {
    sandbox::OutputLog log(from, UINT64_MAX / 2);
    sandbox::OutputLog copy(to, UINT64_MAX / 2);
    std::map<sandbox::Stream, egress::Mask> masks;  // These three are of one life.
    sandbox::OutputRecord last;
    uint64_t offset = 0;
    const auto append = [&](sandbox::Stream stream, const std::string& data) {
      if (!data.empty()) copy.Append(last.life, stream, last.at, offset, data);
      offset += data.size();
    };
    const auto end_life = [&] {
      for (auto& [stream, mask] : std::exchange(masks, {})) append(stream, mask.Apply("", true));
      offset = 0;
    };
    for (sandbox::OutputPage page; !(page = log.Read(page.cursor, kPieceSize)).records.empty();) {
      for (sandbox::OutputRecord& record : page.records) {
        if (record.life != last.life) end_life();
        last = std::move(record);
        egress::Mask& mask = masks.try_emplace(last.stream, secrets_).first->second;
        append(last.stream, mask.Apply(last.data, false));
      }
    }
    end_life();
    return Check(ARCHIVE_OK);
  }

  // NOLINTNEXTLINE(misc-no-recursion): LayeredFolder bounds the depth.
  Result<void> AddFolder(const LayeredFolder& folder, const std::string& path) {
    BH_TRY(Begin(path, folder.status()));
    if (folder.is_opaque()) marks_.opaque.push_back({path});
    BH_ASSIGN(const std::vector<std::string> names, folder.Names());
    for (const std::string& name : names) {
      const std::optional<LayeredFolder::Entry> entry = folder.Find(name);
      const std::string inner = Format("{}/{}", path, Masked(name));
      if (!entry || inner == passed_over_) continue;
      if (entry->is_folder()) {
        BH_ASSIGN(const LayeredFolder entered, folder.Enter(name));
        BH_TRY(AddFolder(entered, inner));
      } else if (entry->is_file()) {
        BH_TRY(AddFile(*entry, inner));
      } else if (entry->is_symlink()) {
        BH_ASSIGN(const std::string target, LayeredFolder::ReadLink(*entry));
        BH_TRY(Begin(inner, entry->status, Masked(target)));
      } else if (entry->is_whiteout()) {
        marks_.whiteouts.push_back({inner});
      }
    }
    return {};
  }

  Result<void> AddFile(const LayeredFolder::Entry& entry, const std::string& path) {
    BH_ASSIGN(const Fd file, LayeredFolder::OpenFile(entry));
    BH_TRY(Begin(path, entry.status));
    egress::Mask mask(secrets_);
    for (off_t left = entry.status.st_size; left > 0;) {
      std::string piece(std::min<off_t>(left, kPieceSize), '\0');
      const ssize_t count = read(file.get(), piece.data(), piece.size());
      if (count <= 0) return FailErrno("cannot read {}", Excerpt(path, 200));
      piece.resize(count);
      left -= count;
      BH_TRY(Write(mask.Apply(std::move(piece), left == 0)));
    }
    if (mask.has_masked() && masked_.size() < kMostNamed) masked_.push_back(Excerpt(path, 200));
    return {};
  }

  Result<void> BeginFile(const std::string& path, uint64_t size) {
    struct stat status {};
    status.st_mode = S_IFREG | 0600;
    status.st_size = static_cast<off_t>(size);
    return Begin(path, status);
  }

  Result<void> Begin(const std::string& path, const struct stat& status,
                     const std::string& target = {}) {
    archive_entry* entry = archive_entry_clear(entry_.get());
    archive_entry_copy_pathname(entry, path.c_str());
    archive_entry_set_mode(entry, status.st_mode);
    archive_entry_set_mtime(entry, status.st_mtim.tv_sec, 0);
    archive_entry_set_size(entry, S_ISREG(status.st_mode) ? status.st_size : 0);
    if (S_ISLNK(status.st_mode)) archive_entry_copy_symlink(entry, target.c_str());
    return Check(archive_write_header(writer_.get(), entry));
  }

  Result<void> Write(std::string_view bytes) {
    if (bytes.empty()) return {};
    return Check(archive_write_data(writer_.get(), bytes.data(), bytes.size()));
  }

  Result<void> Check(int64_t status) const {
    if (stop_.stop_requested()) return Error{Code::kCancelled, "it was cancelled"};
    if (status >= ARCHIVE_OK) return {};
    const int number = archive_errno(writer_.get());
    if (number > 0) return SystemError(number, "cannot write the file");
    const char* reason = archive_error_string(writer_.get());
    return Fail(Code::kFailed, "cannot write the file: {}", reason != nullptr ? reason : "");
  }

  std::string Masked(std::string text) const {
    return egress::Mask(secrets_).Apply(std::move(text), true);
  }

  std::stop_token stop_;
  std::vector<std::string> secrets_;
  std::unique_ptr<archive, int (*)(archive*)> writer_{archive_write_new(), archive_write_free};
  std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry_{archive_entry_new(),
                                                                  archive_entry_free};
  Marks marks_;
  std::string passed_over_;
  std::vector<std::string> masked_;
};

// With those that they stand on.
Result<std::set<std::string>> LayersNeeded(const Snapshot& snapshot, const Info& info,
                                           const std::filesystem::path& cache) {
  std::set<std::string> all;
  for (const std::string& key : templates::LayersOf(
           {.agents = info.record.prepared, .volumes = snapshot.folder.volumes()})) {
    BH_ASSIGN(const templates::Entry entry, templates::ReadEntry({cache / key}));
    all.insert(entry.root.layers.begin(), entry.root.layers.end());
  }
  return all;
}

Result<Export::Answer> Pack(const Snapshot& snapshot, const Stores& stores,
                            const secrets::Secrets& secrets, const Fd& file,
                            const std::stop_token& stop) {
  BH_ASSIGN(const Info info, snapshot.ReadInfo());
  Packer packer(secrets, stop);
  BH_TRY(packer.Open(file));
  const std::filesystem::path scratch = snapshot.folder.root.parent_path() / ('.' + RandomHex(8));
  const Result<void> added = packer.AddSnapshot(snapshot, scratch);
  (void)sandbox::RemoveTree(scratch);
  BH_TRY(added);
  for (const auto& [ref, stored] : info.artifacts) {
    BH_ASSIGN(const artifact::Digest digest, artifact::ParseRef(ref));
    BH_TRY(packer.AddArtifact(*stores.blobs, {digest, stored.kind, stored.size}));
  }
  BH_ASSIGN(const std::set<std::string> layers, LayersNeeded(snapshot, info, stores.layers));
  for (const std::string& key : layers) {
    BH_TRY(packer.AddTree(stores.layers / key, "layers/" + key));
  }
  BH_TRY(packer.Close());

  Label label{.name = info.record.name,
              .size = static_cast<uint64_t>(lseek(file.get(), 0, SEEK_CUR))};
  BH_ASSIGN(label.digest, DigestOfStart(file, label.size, stop));
  const std::string packed = wire::Encode(label);
  std::string frame(kSkippedFrame);
  for (const size_t size : {kLabelFrameSize - 8, packed.size()}) {
    const uint32_t little = htole32(size);
    frame.append(reinterpret_cast<const char*>(&little), sizeof little);
  }
  (frame += packed).resize(kLabelFrameSize);
  BH_TRY(WriteAll(file.get(), frame));
  if (fsync(file.get()) != 0) return FailErrno("cannot write the file");
  return Export::Answer{label.size + frame.size(), packer.TakeMasked()};
}

}  // namespace

Result<Export::Answer> WriteBundle(const Snapshot& snapshot, const Stores& stores,
                                   const secrets::Secrets& secrets,
                                   const std::filesystem::path& file, const std::stop_token& stop) {
  if (access(file.c_str(), F_OK) == 0) {
    return Fail(Code::kConflict, "{} exists; remove it, or choose another name", file.native());
  }
  // It has no name until it is whole, where the file system can do that.
  Fd opened(open(file.parent_path().c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
  const bool is_named = !opened;
  if (is_named) opened.Reset(open(file.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!opened) return FailErrno("cannot create {}", file.native());
  Result<Export::Answer> written = Pack(snapshot, stores, secrets, opened, stop);
  if (!written && is_named) unlink(file.c_str());
  if (!written || is_named) return written;
  const std::string self = Format("/proc/self/fd/{}", opened.get());
  if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, file.c_str(), AT_SYMLINK_FOLLOW) == 0)
    return written;
  return FailErrno("cannot create {}", file.native());
}

}  // namespace bulkhead::snapshots
