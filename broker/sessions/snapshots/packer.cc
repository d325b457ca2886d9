#include "broker/sessions/snapshots/packer.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/format.h"
#include "base/fs/content.h"
#include "base/text.h"
#include "broker/egress/mask.h"
#include "broker/sandboxes/templates/templates.h"
#include "protocol/wire/codec.h"

namespace bulkhead::snapshots {
namespace {

constexpr size_t kPieceSize = kMiB;
constexpr size_t kMostNamed = 20;
// The program that unpacks the file goes by path, and puts a few bytes before each path.
constexpr size_t kLongestPackedPath = PATH_MAX - 8;

std::string Word(size_t number) {
  const uint32_t little = htole32(number);
  return {reinterpret_cast<const char*>(&little), sizeof little};
}

std::string SkippedFrame(std::string_view content) {
  return Format("{}{}{}", kSkippedFrame, Word(content.size()), content);
}

}  // namespace

Result<std::unique_ptr<Packer>> Packer::Create(const fs::path& file, Tar tar,
                                               std::vector<std::string> masked,
                                               std::stop_token stop) {
  if (struct stat status{}; lstat(file.c_str(), &status) == 0) {
    return Fail(Code::kConflict, "{} exists; remove it, or choose another name", file.native());
  }
  auto packer = std::make_unique<Packer>(file, tar, std::move(masked), std::move(stop));
  BH_TRY(packer->Open());
  return packer;
}

Packer::Packer(fs::path file, Tar tar, std::vector<std::string> masked, std::stop_token stop)
    : name_(std::move(file)),
      tar_(tar),
      secrets_(std::move(masked)),
      stop_(std::move(stop)),
      writer_(archive_write_new(), archive_write_free),
      header_(archive_entry_new(), archive_entry_free) {}

Packer::~Packer() {
  // Without this, libarchive would first pad an unfinished entry, which may be as long as an agent
  // likes.
  archive_write_fail(writer_.get());
  if (!draft_.empty()) unlink(draft_.c_str());
}

Result<void> Packer::Open() {
  file_.Reset(open(name_.parent_path().c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
  if (!file_) {
    draft_ = name_.parent_path() / (".bulkhead-partial-" + RandomHex(8));
    file_.Reset(open(draft_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  }
  if (!file_) return FailErrno("cannot create {}", name_.native());
  // In both formats, a name may have any bytes.
  if (tar_ == Tar::kGnu) {
    archive_write_set_format_gnutar(writer_.get());
  } else {
    archive_write_set_format_pax(writer_.get());
    BH_TRY(Check(archive_write_set_format_option(writer_.get(), "pax", "hdrcharset", "BINARY")));
  }
  BH_TRY(Check(archive_write_add_filter_zstd(writer_.get())));
  archive_write_set_bytes_in_last_block(writer_.get(), 1);
  return Check(archive_write_open_fd(writer_.get(), file_.get()));
}

Result<void> Packer::AddTree(const fs::path& folder, const std::string& path,
                             const std::string& passed_over) {
  BH_ASSIGN(const LayeredFolder opened, LayeredFolder::Open({folder}));
  if (!opened.exists()) return Fail(Code::kNotFound, "{} is missing", folder.native());
  return AddFolder(opened, path, passed_over);
}

Result<void> Packer::AddNeeds(const Snapshot& snapshot, const SharedStores& stores) {
  BH_ASSIGN(const SnapshotInfo info, snapshot.ReadInfo());
  for (const auto& [ref, stored] : info.artifacts) {
    if (!needs_added_.insert(ref).second) continue;
    BH_ASSIGN(const artifact::Digest digest, artifact::ParseRef(ref));
    BH_TRY(AddArtifact(*stores.blobs, {digest, stored.kind, stored.size}));
  }
  for (const std::string& upper : templates::LayersOf(
           {.agents = info.record.prepared, .volumes = snapshot.folder.volumes()})) {
    BH_ASSIGN(const templates::CacheEntry entry, templates::ReadEntry({stores.layers / upper}));
    for (const std::string& key : entry.root.layers) {
      if (needs_added_.insert(key).second) BH_TRY(AddTree(stores.layers / key, "layers/" + key));
    }
  }
  return {};
}

Result<void> Packer::AddBytes(const std::string& path, std::string_view bytes) {
  BH_TRY(BeginFile(path, bytes.size()));
  return Write(bytes);
}

Result<uint64_t> Packer::Finish(BundleLabel label, std::string_view index) {
  BH_TRY(AddBytes("marks", wire::Encode(marks_)));
  BH_TRY(Check(archive_write_close(writer_.get())));
  if (!index.empty()) {
    BH_TRY(WriteAll(file_.get(), SkippedFrame(index)));
    label.index_size = index.size();
  }
  label.size = lseek(file_.get(), 0, SEEK_CUR);
  BH_ASSIGN(label.digest, DigestOfStart(file_, label.size, stop_));
  const std::string packed = wire::Encode(label);
  std::string content = Word(packed.size()) + packed;
  content.resize(kLabelFrameSize - 8);
  BH_TRY(WriteAll(file_.get(), SkippedFrame(content)));
  if (fsync(file_.get()) != 0) return FailErrno("cannot write the file");
  BH_TRY(Publish());
  return label.size + kLabelFrameSize;
}

Result<void> Packer::Publish() {
  const std::string from = draft_.empty() ? ProcPathOf(file_) : draft_.native();
  // A file system such as FAT has no links.
  if (linkat(AT_FDCWD, from.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) != 0 &&
      (draft_.empty() ||
       renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, name_.c_str(), RENAME_NOREPLACE) != 0)) {
    return FailErrno("cannot create {}", name_.native());
  }
  (void)SyncFolder(name_.parent_path());  // Not every folder can be synced.
  return {};
}

// An artifact is named after its content, so a secret in it cannot be overwritten.
Result<void> Packer::AddArtifact(const storage::BlobStore& blobs,
                                 const storage::StoredArtifact& stored) {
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

Result<void> Packer::AddFolder(const LayeredFolder& folder, const std::string& path,
                               const std::string& passed_over) {
  NewHeader(path, folder.status());
  BH_TRY(WriteHeader());
  if (folder.IsOpaque()) marks_.opaque.push_back({path});
  BH_ASSIGN(const std::vector<std::string> names, folder.Names());
  for (const std::string& name : names) {
    BH_ASSIGN(const std::optional<Entry> entry, folder.Find(name));
    const std::string inner = Format("{}/{}", path, Masked(name));
    if (!entry || inner == passed_over) continue;
    if (inner.size() > kLongestPackedPath) {
      return Fail(Code::kTooLarge, "the path {} is too long to be unpacked again; shorten it",
                  Excerpt(inner, 200));
    }
    if (entry->is_folder()) {
      BH_ASSIGN(const LayeredFolder entered, folder.Enter(name));
      BH_TRY(AddFolder(entered, inner, passed_over));
    } else if (entry->is_file()) {
      BH_TRY(AddFile(*entry, inner));
    } else if (entry->is_symlink()) {
      BH_ASSIGN(const std::string target, entry->ReadLink());
      archive_entry_copy_symlink(NewHeader(inner, entry->status), Masked(target).c_str());
      BH_TRY(WriteHeader());
    } else if (entry->is_whiteout()) {
      marks_.whiteouts.push_back({inner});
    }
  }
  return {};
}

Result<void> Packer::AddFile(const Entry& entry, const std::string& path) {
  archive_entry* header = NewHeader(path, entry.status);
  if (entry.status.st_nlink > 1) {
    const auto [first, is_new] =
        first_paths_.try_emplace({entry.status.st_dev, entry.status.st_ino}, path);
    if (!is_new) {
      archive_entry_copy_hardlink(header, first->second.c_str());
      archive_entry_set_size(header, 0);
      return WriteHeader();
    }
  }
  BH_ASSIGN(const Fd file, entry.OpenFile());
  const std::vector<FileExtent> extents = ExtentsOf(file.get(), entry.status.st_size);
  const bool has_holes = extents.front().end - extents.front().start < entry.status.st_size;
  if (has_holes && tar_ == Tar::kPax) {
    for (const auto& [start, end] : extents) {
      archive_entry_sparse_add_entry(header, start, end - start);
    }
  }
  BH_TRY(WriteHeader());

  egress::Mask mask(secrets_);
  const std::string zeros(has_holes ? kPieceSize : 0, '\0');
  off_t at = 0;
  for (const auto& [start, end] : extents) {
    // libarchive must be given a hole's zeros too. No secret has one.
    for (; at < start; at += std::min<off_t>(start - at, kPieceSize)) {
      BH_TRY(Write(std::string_view(zeros).substr(0, start - at)));
    }
    while (at < end) {
      std::string piece(std::min<off_t>(end - at, kPieceSize), '\0');
      const ssize_t count = pread(file.get(), piece.data(), piece.size(), at);
      if (count <= 0) return FailErrno("cannot read {}", Excerpt(path, 200));
      piece.resize(count);
      at += count;
      BH_TRY(Write(mask.Apply(std::move(piece), at == end)));
    }
  }
  if (mask.has_masked() && masked_files_.size() < kMostNamed) {
    masked_files_.push_back(Excerpt(path, 200));
  }
  return {};
}

archive_entry* Packer::NewHeader(const std::string& path, const struct stat& status) {
  archive_entry* header = archive_entry_clear(header_.get());
  archive_entry_copy_pathname(header, path.c_str());
  archive_entry_set_mode(header, status.st_mode);
  archive_entry_set_mtime(header, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  archive_entry_set_size(header, S_ISREG(status.st_mode) ? status.st_size : 0);
  return header;
}

Result<void> Packer::BeginFile(const std::string& path, uint64_t size) {
  struct stat status {};
  status.st_mode = S_IFREG | 0600;
  status.st_size = static_cast<off_t>(size);
  NewHeader(path, status);
  return WriteHeader();
}

Result<void> Packer::WriteHeader() {
  return Check(archive_write_header(writer_.get(), header_.get()));
}

Result<void> Packer::Write(std::string_view bytes) {
  if (bytes.empty()) return {};
  return Check(archive_write_data(writer_.get(), bytes.data(), bytes.size()));
}

Result<void> Packer::Check(int64_t status) const {
  if (stop_.stop_requested()) return Error{Code::kCancelled, "it was cancelled"};
  if (status >= ARCHIVE_OK) return {};
  const int number = archive_errno(writer_.get());
  if (number > 0) return SystemError(number, "cannot write the file");
  const char* reason = archive_error_string(writer_.get());
  return Fail(Code::kFailed, "cannot write the file: {}", reason != nullptr ? reason : "");
}

std::string Packer::Masked(std::string text) const {
  return egress::Mask(secrets_).Apply(std::move(text), true);
}

}  // namespace bulkhead::snapshots
