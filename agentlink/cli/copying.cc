#include "agentlink/cli/copying.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "agentlink/artifact/walk.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/limits.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

using artifact::Digest;
using artifact::ManifestEntry;
using artifact::Sha256;

constexpr size_t kLongestHeader = 128;
// The list of a folder's entries is all that a copy holds in memory.
constexpr uint64_t kLargestManifest = 256 * kMiB;
// The supervisor's own program, whatever the image has on PATH.
constexpr const char* kAgentlink = "/proc/self/exe";

std::string Header(ManifestEntry::Type type, const Digest& digest, uint64_t length) {
  return Format("{} {} {}\n", static_cast<char>(type), digest.hex(), length);
}

Error Garbled() { return {Code::kFailed, "what the sandbox sent is not a copy"}; }

// A file that has grown since it was hashed is sent as it was. The last piece of one that has
// changed is held back, so that the error is this one, and not the receiver's.
Result<void> SendContent(int file, const ManifestEntry& entry, const std::string& shown,
                         const ByteSink& sink) {
  Sha256 hash;
  uint64_t lacking = entry.size;
  const Error changed =
      Fail(Code::kFailed, "{} changed while it was being copied; try again", Printable(shown));
  const ByteSink checked = [&](std::string_view bytes) -> Result<void> {
    hash.Add(bytes);
    lacking -= bytes.size();
    if (lacking == 0 && hash.Finish() != entry.digest) return changed;
    return sink(bytes);
  };
  BH_TRY(ReadInto(checked, file, shown, entry.size));
  return lacking == 0 ? Result<void>() : changed;
}

Result<void> SendFile(int file, ManifestEntry::Type type, const std::string& shown,
                      const ByteSink& sink) {
  ManifestEntry entry;
  Sha256 hash;

  BH_ASSIGN(entry.size, ReadInto(hash.sink(), file, shown));
  entry.digest = hash.Finish();
  BH_TRY(sink(Header(type, entry.digest, entry.size)));
  return SendContent(file, entry, shown, sink);
}

Result<void> SendFolder(int folder, const fs::path& path, const artifact::PutOptions& options,
                        const ByteSink& sink) {
  BH_ASSIGN(const std::string manifest, artifact::Walk(folder, path, options));
  BH_ASSIGN(const uint64_t length, artifact::StreamLength(manifest));
  BH_TRY(sink(
      Header(ManifestEntry::Type::kFolder, artifact::TreeDigest(Sha256::Of(manifest)), length)));
  BH_TRY(sink(manifest));
  std::string_view rest = manifest;
  for (artifact::ManifestReader reader; !reader.ended();) {
    BH_ASSIGN(const std::optional<ManifestEntry> entry, reader.Next(rest));
    if (!entry || entry->size == 0) continue;
    const std::string shown = path / entry->path;
    BH_ASSIGN(const Fd file, OpenFileAt(folder, entry->path.c_str(), shown));
    BH_TRY(SendContent(file.get(), *entry, shown, sink));
  }
  return {};
}

// Expands ~, since no shell has seen a path that is in the sandbox.
fs::path WithHome(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

Result<void> ReceiveFromStdin(CopyReceiver receiver) {
  std::array<char, 64 * kKiB> piece;
  while (const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size())) {
    if (count < 0) return FailErrno("cannot read the copy");
    BH_TRY(receiver.Write({piece.data(), static_cast<size_t>(count)}));
  }
  return receiver.Finish();
}

Result<void> RunHalf(const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "receive") {
    // This half is given only the operator's own files.
    return ReceiveFromStdin({WithHome(words[1]), words[2], {.unsafe_symlinks = true}});
  }
  if (words.size() >= 3 && words[0] == "send") {
    return SendCopy(WithHome(words[1]),
                    {.exclude = {words.begin() + 3, words.end()}, .gitignore = words[2] == "git"},
                    Print);
  }
  return Error{Code::kInvalid, "only `bulkhead cp` runs `agentlink copy`; see agentlink --help"};
}

}  // namespace

Result<void> SendCopy(const fs::path& source, const artifact::PutOptions& options,
                      const ByteSink& sink) {
  struct stat status {};
  if (stat(source.c_str(), &status) != 0) {
    std::string why = Cannot("read", source.native()).message;
    std::error_code no_symlink;
    const fs::path target = fs::read_symlink(source, no_symlink);
    if (!no_symlink) {
      why += Format("; it is a symlink to {}, and a copy is of what that leads to",
                    Excerpt(target.native(), 200));
    }
    return Error{Code::kInvalid, why};
  }
  if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
    return Fail(Code::kInvalid, "{} is {}, and only files and folders can be copied",
                Printable(source.native()), DescribeType(status.st_mode));
  }
  const Fd opened(open(source.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!opened) return Cannot("open", source.native());
  if (S_ISDIR(status.st_mode)) return SendFolder(opened.get(), source, options, sink);
  const bool executable = (status.st_mode & S_IXUSR) != 0;
  return SendFile(opened.get(),
                  executable ? ManifestEntry::Type::kExecutable : ManifestEntry::Type::kFile,
                  source, sink);
}

Result<void> CopyReceiver::Write(std::string_view bytes) {
  if (!unpacker_) {
    const size_t end = bytes.find('\n');
    header_ += bytes.substr(0, end);
    if (header_.size() > kLongestHeader) return Garbled();
    if (end == std::string_view::npos) return {};
    bytes.remove_prefix(end + 1);
    BH_TRY(Begin());
  }
  if (bytes.size() > lacking_) return Garbled();
  lacking_ -= bytes.size();
  BH_TRY(BoundManifest(bytes));
  return unpacker_->Write(bytes);
}

Result<void> CopyReceiver::Begin() {
  char letter = 0;
  std::string hex;
  if (!(std::istringstream(header_) >> letter >> hex >> lacking_)) return Garbled();
  const std::optional<Digest> digest = Digest::FromHex(hex);
  const auto type = static_cast<ManifestEntry::Type>(letter);
  const bool is_folder = type == ManifestEntry::Type::kFolder;
  if (!digest || (!is_folder && !ManifestEntry{type}.is_file())) return Garbled();
  if (is_folder) manifest_.emplace(Limits().tree_entries);

  // A symlink may be from an earlier copy, so only a slash after it leads through it.
  std::error_code ignored;
  const bool goes_inside = fs::is_directory(fs::symlink_status(destination_, ignored)) ||
                           (!is_folder && !destination_.has_filename());
  using OnSymlink = artifact::StagingFolder::OnSymlink;
  const auto kind = is_folder ? wire::ArtifactKind::kTree : wire::ArtifactKind::kFile;
  BH_ASSIGN(stage_,
            goes_inside
                ? artifact::StagingFolder::For(destination_ / name_, kind, OnSymlink::kReplace)
                : artifact::StagingFolder::For(destination_, kind, OnSymlink::kRefuse));
  unpacker_.emplace(*stage_, *digest, kind, lacking_, type == ManifestEntry::Type::kExecutable,
                    options_);
  return {};
}

Result<void> CopyReceiver::BoundManifest(std::string_view bytes) {
  if (!manifest_) return {};
  const size_t size = bytes.size();
  while (!bytes.empty() && !manifest_->ended()) BH_TRY(manifest_->Next(bytes));
  manifest_size_ += size - bytes.size();
  if (manifest_size_ <= kLargestManifest) return {};
  return Fail(Code::kTooLarge, "the folder's names take more than {}; copy it in parts",
              FormatSize(kLargestManifest));
}

Result<void> CopyReceiver::Finish() {
  if (!unpacker_ || lacking_ > 0) return Error{Code::kFailed, "the copy was cut short"};
  return unpacker_->Finish();
}

std::string CopyName(fs::path source) {
  if (!source.has_filename()) source = source.parent_path();
  return !source.has_filename() || source.filename() == ".." || source == "~" ? fs::path(".")
                                                                              : source.filename();
}

std::vector<std::string> SendCopyCommand(const std::string& source,
                                         const artifact::PutOptions& options) {
  std::vector<std::string> argv = {kAgentlink, "copy", "send", source,
                                   options.gitignore ? "git" : "all"};
  argv.insert(argv.end(), options.exclude.begin(), options.exclude.end());
  return argv;
}

std::vector<std::string> ReceiveCopyCommand(const std::string& destination,
                                            const std::string& name) {
  return {kAgentlink, "copy", "receive", destination, name};
}

int CopyMain(const std::vector<std::string>& words) {
  const Result<void> copied = RunHalf(words);
  if (copied) return 0;
  Note(copied.error().message);
  return ExitCodeFor(copied.error().code);
}

}  // namespace bulkhead::cli
