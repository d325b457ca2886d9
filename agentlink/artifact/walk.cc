#include "agentlink/artifact/walk.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include <optional>
#include "agentlink/artifact/ignore.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {
namespace {

namespace fs = std::filesystem;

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
