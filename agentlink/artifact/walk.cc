#include "agentlink/artifact/walk.h"

#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <utility>

#include "agentlink/artifact/files.h"
#include "agentlink/artifact/ignore.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIgnoreFile = 16 * kMiB;

// The ignore files that bear on a folder, innermost first. They stop at the top of a repository.
struct IgnoreFiles {
  static bool Ignores(const IgnoreFiles* rules, std::string_view absolute_path, bool is_folder) {
    for (; rules != nullptr; rules = rules->outer.get()) {
      const auto verdict = rules->list.Ignores(absolute_path.substr(rules->prefix), is_folder);
      if (verdict) return *verdict;
    }
    return false;
  }

  IgnoreList list;
  size_t prefix = 0;  // The length of its folder's absolute path, with the slash.
  std::shared_ptr<const IgnoreFiles> outer;
};
using Rules = std::shared_ptr<const IgnoreFiles>;

bool HasGit(int folder) { return faccessat(folder, ".git", F_OK, 0) == 0; }

Result<IgnoreList> ReadIgnoreFile(int folder, const char* name, const std::string& folder_path) {
  struct stat status {};
  if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode)) {
    return IgnoreList();
  }
  const std::string shown = folder_path + name;
  BH_ASSIGN(const Fd file, OpenFileAt(folder, name, shown));
  const Result<std::string> text = ReadAll(file.get(), kMaxIgnoreFile);
  if (!text) return Fail(text.error().code, "{}: {}", Printable(shown), text.error().message);
  return IgnoreList::Parse(*text);
}

// The rules inside a folder, given those around it. `path` is absolute and ends with a slash.
Result<Rules> RulesIn(int folder, const std::string& path, Rules rules) {
  if (HasGit(folder)) {
    BH_ASSIGN(IgnoreList local, ReadIgnoreFile(folder, ".git/info/exclude", path));
    rules = std::make_shared<IgnoreFiles>(IgnoreFiles{std::move(local), path.size()});
  }
  BH_ASSIGN(IgnoreList list, ReadIgnoreFile(folder, ".gitignore", path));
  return std::make_shared<IgnoreFiles>(IgnoreFiles{std::move(list), path.size(), std::move(rules)});
}

// The rules that a folder inherits from the repository that it is part of, if any.
Result<Rules> RulesAround(const fs::path& real) {
  Rules rules;
  fs::path above;
  for (const fs::path& component : real) {
    if (!above.empty()) {
      BH_ASSIGN(const Fd folder, Open(above, O_PATH | O_DIRECTORY));
      if (rules || HasGit(folder.get())) {
        BH_ASSIGN(rules, RulesIn(folder.get(), above / "", rules));
      }
    }
    above /= component;
  }
  return rules;
}

class Walker {
 public:
  Walker(std::string shown, std::string real, const std::vector<std::string>& exclude,
         DigestCache* cache)
      : shown_(std::move(shown)), real_(std::move(real)), cache_(cache) {
    for (const std::string_view glob : exclude) {
      exclude_.Add(glob.starts_with("./") ? glob.substr(1) : glob);
    }
  }

  // `prefix` is the folder's path in the tree, with a slash unless it is empty.
  Result<void> AddContents(int folder, const std::string& prefix, bool gitignore, Rules rules) {
    if (gitignore) {
      BH_ASSIGN(rules, RulesIn(folder, real_ + prefix, rules));
    }
    BH_ASSIGN(const std::vector<std::string> names, ListFolder(folder, shown_ + prefix));
    DigestCache* const cache =
        cache_ != nullptr && DigestCache::CanTrust(folder) ? cache_ : nullptr;
    for (const std::string& name : names) {
      const bool ignorable = gitignore && name != ".git";
      BH_TRY(Add(folder, {.path = prefix + name}, ignorable ? rules : nullptr, cache));
    }
    return {};
  }

  std::string Finish() && { return std::move(manifest_).Finish(); }

 private:
  // `rules` is null where git has no say, and `cache` where it cannot be used.
  Result<void> Add(int folder, ManifestEntry entry, const Rules& rules, DigestCache* cache) {
    const std::string shown = shown_ + entry.path;
    struct stat status {};
    if (fstatat(folder, entry.name(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      return errno == ENOENT ? Result<void>() : Cannot("read", shown);  // Deleted since listed.
    }
    const bool is_folder = S_ISDIR(status.st_mode);
    if (exclude_.Ignores(entry.path, is_folder).value_or(false)) return {};
    if (rules && IgnoreFiles::Ignores(rules.get(), real_ + entry.path, is_folder)) return {};
    if (entry.path.size() > kMaxPath || entry.depth() >= kMaxDepth) {
      return Fail(Code::kTooLarge, "{} is more than {} bytes or {} levels deep; exclude it",
                  Excerpt(shown, 200), kMaxPath, kMaxDepth);
    }
    if (is_folder) {
      manifest_.Add(entry);
      BH_ASSIGN(const Fd inner, OpenFolderAt(folder, entry.name(), shown));
      return AddContents(inner.get(), entry.path + '/', rules != nullptr, rules);
    }
    if (S_ISREG(status.st_mode)) {
      entry.type = (status.st_mode & S_IXUSR) != 0 ? ManifestEntry::Type::kExecutable
                                                   : ManifestEntry::Type::kFile;
      return AddFile(folder, entry, status, shown, cache);
    }
    if (S_ISLNK(status.st_mode)) return AddSymlink(folder, entry, shown);
    return Fail(Code::kInvalid,
                "{} is {}, and an artifact holds only files, folders and symlinks; exclude it",
                Printable(shown), DescribeType(status.st_mode));
  }

  Result<void> AddFile(int folder, ManifestEntry& entry, const struct stat& status,
                       const std::string& shown, DigestCache* cache) {
    entry.size = status.st_size;
    if (const std::optional<Digest> known = cache != nullptr ? cache->Find(status) : std::nullopt) {
      entry.digest = *known;
    } else {
      BH_TRY(HashFile(folder, entry, shown));
    }
    if (cache != nullptr && std::cmp_equal(entry.size, status.st_size))
      cache->Note(status, entry.name(), entry.digest);
    manifest_.Add(entry);
    return {};
  }

  Result<void> HashFile(int folder, ManifestEntry& entry, const std::string& shown) {
    BH_ASSIGN(const Fd file, OpenFileAt(folder, entry.name(), shown));
    const Sink hash = [this](std::string_view bytes) {
      hash_.Add(bytes);
      return Result<void>();
    };
    BH_ASSIGN(entry.size, ReadToEnd(hash, file.get(), shown, entry.size));
    entry.digest = hash_.Finish();
    return {};
  }

  Result<void> AddSymlink(int folder, ManifestEntry& entry, const std::string& shown) {
    entry.type = ManifestEntry::Type::kSymlink;
    entry.target.resize(kMaxPath);
    const ssize_t length = readlinkat(folder, entry.name(), entry.target.data(), kMaxPath);
    if (length < 0) return Cannot("read", shown);
    entry.target.resize(length);
    manifest_.Add(entry);
    return {};
  }

  std::string shown_;  // The tree's folder as the user named it, with a slash.
  std::string real_;   // And its absolute path.
  DigestCache* cache_;
  IgnoreList exclude_;
  ManifestWriter manifest_;
  Sha256 hash_;
};

}  // namespace

Result<std::string> Walk(int folder, const fs::path& path, const PutOptions& options,
                         DigestCache* cache) {
  fs::path real;
  Rules rules;
  if (options.gitignore) {
    std::error_code error;
    real = fs::canonical(path, error);
    if (error) return SystemError(error.value(), "cannot find " + Printable(path.native()));
    BH_ASSIGN(rules, RulesAround(real));
  }
  Walker walker(path / "", real / "", options.exclude, cache);
  BH_TRY(walker.AddContents(folder, "", options.gitignore, rules));
  return std::move(walker).Finish();
}

}  // namespace bulkhead::artifact
