#include "agentlink/artifact/unpack.h"

#include <unistd.h>

#include <cstdio>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/parallel.h"
#include "base/text.h"

namespace bulkhead::artifact {

std::string DescribeLeftOut(const LeftOutSymlink& symlink, const std::filesystem::path& dest) {
  return Format("left out the symlink {} -> {}, which could lead outside {}",
                Printable((dest / symlink.path).native()), Printable(symlink.target),
                Printable(dest.native()));
}

ArtifactUnpacker::ArtifactUnpacker(StagingFolder& stage, const Digest& digest,
                                   wire::ArtifactKind kind, uint64_t stream_length, bool executable,
                                   GetOptions options)
    : stage_(stage),
      digest_(digest),
      is_tree_(kind == wire::ArtifactKind::kTree),
      options_(std::move(options)) {
  if (is_tree_) return;
  entry_ = {.type = executable ? ManifestEntry::Type::kExecutable : ManifestEntry::Type::kFile,
            .digest = digest,
            .size = stream_length};
}

Result<void> ArtifactUnpacker::Write(std::string_view bytes) {
  if (!begun_) {
    if (is_tree_) BH_TRY(ReadManifest(bytes));
    if (is_tree_ && !checker_.ended()) return {};
    begun_ = true;
    BH_TRY(Make(stage_.folder(), StagingFolder::kItem));
    BH_TRY(Advance());
  }
  while (!bytes.empty()) {
    if (!file_) return Mismatch();
    const std::string_view part = bytes.substr(0, lacking_);
    Result<void> written;
    InParallel(
        part.size(), [&] { written = WriteAll(file_.get(), part); }, [&] { hash_.Add(part); });
    if (!written) {
      return Fail(written.error().code, "{}: {}", Printable(Shown()), written.error().message);
    }
    lacking_ -= part.size();
    bytes.remove_prefix(part.size());
    BH_TRY(Advance());
  }
  return {};
}

Result<void> ArtifactUnpacker::Finish() {
  BH_TRY(Write({}));
  if (!begun_ || file_) return Mismatch();
  folders_.clear();
  BH_TRY(stage_.Install());
  for (const LeftOutSymlink& symlink : left_out_) {
    if (options_.on_left_out) {
      options_.on_left_out(symlink);
    } else {
      std::fprintf(stderr, "warning: %s\n", DescribeLeftOut(symlink, stage_.dest()).c_str());
    }
  }
  return {};
}

Result<void> ArtifactUnpacker::ReadManifest(std::string_view& bytes) {
  const std::string_view all = bytes;
  while (!bytes.empty() && !checker_.ended()) BH_TRY(checker_.Next(bytes));
  manifest_ += all.substr(0, all.size() - bytes.size());
  if (checker_.ended() && TreeDigest(Sha256::Of(manifest_)) != digest_) return Mismatch();
  unread_ = manifest_;
  return {};
}

// Makes entries until one lacks content, or there are no more.
Result<void> ArtifactUnpacker::Advance() {
  while (lacking_ == 0) {
    if (file_) {
      if (hash_.Finish() != entry_.digest) return Mismatch();
      if (close(file_.Release()) != 0) return Cannot("write", Shown());
    }
    BH_ASSIGN(std::optional<ManifestEntry> next, reader_.Next(unread_));
    if (!next) break;
    entry_ = std::move(*next);
    folders_.resize(entry_.depth() + 1);
    BH_TRY(Make(folders_.back(), entry_.name()));
  }
  return {};
}

Result<void> ArtifactUnpacker::Make(const FolderSink& folder, const char* name) {
  if (entry_.is_file()) {
    const mode_t mode = entry_.type == ManifestEntry::Type::kExecutable ? 0777 : 0666;
    Result<Fd> file = folder.AddFile(name, mode);
    if (!file) return Unwritable("write", file.error());
    file_ = std::move(*file);
    lacking_ = entry_.size;
  } else if (entry_.type == ManifestEntry::Type::kSymlink) {
    return MakeSymlink(folder, name);
  } else {
    Result<FolderSink> made = folder.AddFolder(name, 0777);
    if (!made) return Unwritable("make", made.error());
    folders_.push_back(std::move(*made));
  }
  return {};
}

Result<void> ArtifactUnpacker::MakeSymlink(const FolderSink& folder, const char* name) {
  if (!options_.unsafe_symlinks) {
    if (!symlink_check_) symlink_check_.emplace(manifest_, stage_.OpenExisting());
    if (symlink_check_->LeadsOutside(entry_)) {
      left_out_.push_back({entry_.path, entry_.target});
      return {};
    }
  }
  const Result<void> made = folder.AddSymlink(name, entry_.target);
  return made ? made : Unwritable("make", made.error());
}

Error ArtifactUnpacker::Unwritable(std::string_view verb, const Error& error) const {
  return Reworded(error, Format("cannot {} {}", verb, Printable(Shown())));
}

Error ArtifactUnpacker::Mismatch() const {
  return Fail(Code::kStorage, "what arrived for {} does not match {}; put the artifact again",
              Printable(Shown()), digest_.ref());
}

std::string ArtifactUnpacker::Shown() const {
  return entry_.path.empty() ? stage_.dest() : stage_.dest() + '/' + entry_.path;
}

}  // namespace bulkhead::artifact
