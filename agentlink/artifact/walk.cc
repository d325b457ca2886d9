#include "agentlink/artifact/walk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <sstream>
#include <utility>

#include "agentlink/artifact/ignore.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {
namespace {

// A small folder is simply read. Opening a file counts as reading this much.
constexpr uint64_t kWorkOfAFile = 16 * kKiB;
constexpr uint64_t kWorthCaching = 2 * kMiB;

// A change can have the same time as the last only within a tick of the file system's clock.
constexpr uint64_t kSecond = 1'000'000'000;
constexpr uint64_t kFineTick = kSecond / 10;
constexpr uint64_t kCoarseTick = 2 * kSecond;

uint64_t Nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec;
}

constexpr size_t kMaxIgnoreFile = 16 * kMiB;

bool HasGit(int folder) { return faccessat(folder, ".git", F_OK, 0) == 0; }

// `path` is the folder's absolute path, with a slash.
Result<void> PushIgnoreFile(int folder, const std::string& path, const char* name,
                            IgnoreStack& rules) {
  if (!S_ISREG(ModeAt(folder, name))) return {};
  const std::string shown = path + name;
  BH_ASSIGN(const Fd file, OpenFileAt(folder, name, shown));
  const Result<std::string> text = ReadAll(file.get(), kMaxIgnoreFile);
  if (!text) return Fail(text.error().code, "{}: {}", Printable(shown), text.error().message);
  rules.Push(*text, path);
  return {};
}

// Turns the rules around a folder into those inside it. Outer rules end where a repository begins.
Result<void> EnterRules(int folder, const std::string& path, IgnoreStack& rules) {
  if (HasGit(folder)) {
    rules = {};
    BH_TRY(PushIgnoreFile(folder, path, ".git/info/exclude", rules));
  }
  return PushIgnoreFile(folder, path, ".gitignore", rules);
}

// The rules that a folder inherits from the repository that it is part of, if any.
Result<IgnoreStack> RulesAround(const fs::path& real) {
  IgnoreStack rules;
  bool is_in_repository = false;
  fs::path above;
  for (const fs::path& component : real) {
    if (!above.empty()) {
      BH_ASSIGN(const Fd folder, Open(above, O_PATH | O_DIRECTORY));
      is_in_repository = is_in_repository || HasGit(folder.get());
      if (is_in_repository) BH_TRY(EnterRules(folder.get(), above / "", rules));
    }
    above /= component;
  }
  return rules;
}

class ManifestBuilder {
 public:
  ManifestBuilder(std::string shown, std::string real, const std::vector<std::string>& exclude,
                  DigestCache* cache)
      : shown_(std::move(shown)), real_(std::move(real)), cache_(cache) {
    for (const std::string_view glob : exclude) {
      exclude_.Add(glob.starts_with("./") ? glob.substr(1) : glob);
    }
  }

  // There are no `rules` where git has no say.
  Result<void> AddContents(const LayeredFolder& folder, std::optional<IgnoreStack> rules) {
    if (rules) BH_TRY(EnterRules(folder.fd(), real_ + folder.path(), *rules));
    DigestCache* const cache =
        cache_ != nullptr && DigestCache::CanTrust(folder.fd()) ? cache_ : nullptr;
    return folder.ForEach([&](const LayeredFolder::Entry& found) {
      return Add(folder, found, found.name == ".git" ? std::nullopt : rules, cache);
    });
  }

  std::string Finish() && { return std::move(manifest_).Finish(); }

 private:
  // `cache` is null where it cannot be used.
  Result<void> Add(const LayeredFolder& folder, const LayeredFolder::Entry& found,
                   const std::optional<IgnoreStack>& rules, DigestCache* cache) {
    ManifestEntry entry{.path = folder.path() + found.name};
    const std::string shown = shown_ + entry.path;
    if (exclude_.Ignores(entry.path, found.is_folder()).value_or(false)) return {};
    if (rules && rules->Ignores(real_ + entry.path, found.is_folder())) return {};
    if (entry.path.size() > kMaxPath || folder.depth() >= kMaxDepth) {
      return Fail(Code::kTooLarge, "{} is more than {} bytes or {} levels deep; exclude it",
                  Excerpt(shown, 200), kMaxPath, kMaxDepth);
    }
    if (found.is_folder()) {
      manifest_.Add(entry);
      BH_ASSIGN(const LayeredFolder inner, folder.Enter(found.name));
      if (!inner.exists()) return SystemError(ENOENT, "cannot open " + Printable(shown));
      return AddContents(inner, rules);
    }
    if (found.is_file()) {
      BH_TRY(DescribeFile(found, shown, cache, entry));
    } else if (found.is_symlink()) {
      entry.type = ManifestEntry::Type::kSymlink;
      BH_ASSIGN(entry.target, ReadLinkAt(found.folder, entry.name(), shown));
    } else {
      return Fail(Code::kInvalid,
                  "{} is {}, and an artifact holds only files, folders and symlinks; exclude it",
                  Printable(shown), DescribeType(found.status.st_mode));
    }
    manifest_.Add(entry);
    return {};
  }

  Result<void> DescribeFile(const LayeredFolder::Entry& found, const std::string& shown,
                            DigestCache* cache, ManifestEntry& entry) {
    const struct stat& status = found.status;
    entry.type = (status.st_mode & S_IXUSR) != 0 ? ManifestEntry::Type::kExecutable
                                                 : ManifestEntry::Type::kFile;
    entry.size = status.st_size;
    if (const std::optional<Digest> known = cache != nullptr ? cache->Find(status) : std::nullopt) {
      entry.digest = *known;
    } else {
      BH_ASSIGN(const Fd file, OpenFileAt(found.folder, entry.name(), shown));

      BH_ASSIGN(entry.size, ReadInto(hash_.sink(), file.get(), shown, UINT64_MAX, entry.size));
      entry.digest = hash_.Finish();
    }
    if (cache != nullptr && std::cmp_equal(entry.size, status.st_size)) {
      cache->Note(status, found.name, entry.digest);
    }
    return {};
  }

  std::string shown_;  // The tree's folder as the user named it, with a slash.
  std::string real_;   // Its absolute path, with a slash.
  DigestCache* cache_;
  IgnoreList exclude_;
  ManifestWriter manifest_;
  Sha256 hash_;
};

}  // namespace

DigestCache::Known DigestCache::Known::Of(const struct stat& status, const Digest& digest) {
  return {{status.st_ino, status.st_dev, static_cast<uint64_t>(status.st_size),
           Nanoseconds(status.st_mtim), Nanoseconds(status.st_ctim)},
          digest};
}

std::optional<DigestCache> DigestCache::For(const fs::path& folder) {
  const char* const home = std::getenv("HOME");
  if (home == nullptr || std::getenv("AGENTLINK_ENDPOINT") == nullptr) return std::nullopt;
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::path(home) / ".cache/agentlink", error) / "";
  const std::string real = fs::canonical(folder, error) / "";
  if (!place.is_absolute() || place.native().starts_with(real)) return std::nullopt;
  // Folders share 16 files, which bounds the disk that they take.
  return DigestCache(place / Format("digests-1-{}", Sha256::Of(real).hex().front()));
}

// A read-only mount is the host's, whose mappings cannot be seen from here.
bool DigestCache::CanTrust(int folder) {
  constexpr auto kTrusted = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs disk {};
  return fstatfs(folder, &disk) == 0 && (disk.f_flags & ST_RDONLY) == 0 &&
         std::ranges::count(kTrusted, static_cast<uint32_t>(disk.f_type)) > 0;
}

std::optional<Digest> DigestCache::Find(const struct stat& status) {
  work_ += kWorkOfAFile + status.st_size;
  if (!begun_ && work_ >= kWorthCaching) Begin();
  const Known wanted = Known::Of(status, {});
  const auto found = std::ranges::lower_bound(old_, wanted.stamp, {}, &Known::stamp);
  if (found == old_.end() || found->stamp != wanted.stamp) return std::nullopt;
  return found->digest;
}

void DigestCache::Note(const struct stat& status, std::string_view name, const Digest& digest) {
  const uint64_t tick = status.st_ctim.tv_nsec == 0 ? kCoarseTick : kFineTick;
  if (!begun_ || Nanoseconds(status.st_ctim) + tick > *begun_) return;
  if (mapped_inodes_.contains(status.st_ino) || mapped_names_.contains(name)) return;
  noted_.push_back(Known::Of(status, digest));
}

// The file is the records as they are in memory, and then their SHA-256.
void DigestCache::Save() {
  if (noted_.empty()) return;
  std::ranges::sort(noted_, {}, &Known::stamp);
  std::string bytes(reinterpret_cast<const char*>(noted_.data()), noted_.size() * sizeof(Known));
  bytes += Sha256::Of(bytes).view();
  std::error_code ignored;
  fs::create_directories(file_.parent_path(), ignored);
  if (!ReplaceFile(file_, bytes, /*sync=*/false)) fs::remove(file_.native() + ".new", ignored);
}

void DigestCache::Begin() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  begun_ = Nanoseconds(now);
  ListSharedMappings();
  std::error_code ignored;
  if (!fs::is_regular_file(file_, ignored)) return;
  const Result<std::string> bytes = ReadFile(file_, kGiB);
  if (!bytes || bytes->size() % sizeof(Known) != Digest::kSize) return;
  const std::string_view records(bytes->data(), bytes->size() - Digest::kSize);
  if (records.empty() || !bytes->ends_with(Sha256::Of(records).view())) return;
  old_.resize(records.size() / sizeof(Known));
  std::memcpy(old_.data(), records.data(), records.size());
}

// Only the first write to a mapped page moves the file's times.
void DigestCache::ListSharedMappings() {
  for (const pid_t pid : ListProcesses()) {
    const Result<std::string> maps = ReadFile(Format("/proc/{}/maps", pid), 64 * kMiB);
    std::istringstream lines(maps ? *maps : "");
    for (std::string line; std::getline(lines, line);) {
      // "7f00-7f10 rw-s 00000000 fe:00 1234 /workspace/data"
      const size_t sharing = line.find(' ') + 4;
      if (sharing >= line.size() || line[sharing] != 's') continue;
      std::string skipped;
      uint64_t inode = 0;
      std::istringstream(line) >> skipped >> skipped >> skipped >> skipped >> inode;
      mapped_inodes_.insert(inode);
      mapped_names_.insert(line.substr(line.rfind('/') + 1));
    }
  }
}

Result<std::string> Walk(int folder, const fs::path& path, const PutOptions& options,
                         DigestCache* cache) {
  fs::path real;
  std::optional<IgnoreStack> rules;
  if (options.gitignore) {
    std::error_code error;
    real = fs::canonical(path, error);
    if (error) return SystemError(error.value(), "cannot find " + Printable(path.native()));
    BH_ASSIGN(rules, RulesAround(real));
  }
  const std::string shown = path / "";
  BH_ASSIGN(const LayeredFolder top,
            LayeredFolder::Open({"."}, {.opens_closed = false, .shown = shown}, folder));
  if (!top.exists()) return SystemError(ENOENT, "cannot open " + Printable(shown));
  ManifestBuilder builder(shown, real / "", options.exclude, cache);
  BH_TRY(builder.AddContents(top, std::move(rules)));
  return std::move(builder).Finish();
}

Result<uint64_t> StreamLength(std::string_view manifest) {
  const uint64_t length = manifest.size();
  ManifestReader reader;
  while (!reader.ended()) BH_TRY(reader.Next(manifest));
  return length + reader.content_size();
}

}  // namespace bulkhead::artifact
