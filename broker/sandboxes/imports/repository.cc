#include "broker/sandboxes/imports/repository.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/sandboxes/imports/host_program.h"
#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {
namespace {

using Entry = FolderContents::Entry;

constexpr auto kKept = std::to_array<const char*>({"core.repositoryformatversion",
                                                   "core.filemode",
                                                   "core.symlinks",
                                                   "core.ignorecase",
                                                   "core.autocrlf",
                                                   "core.eol",
                                                   "core.sparsecheckout",
                                                   "core.sparsecheckoutcone",
                                                   "index.sparse",
                                                   "extensions.objectformat",
                                                   "extensions.refstorage",
                                                   "extensions.partialclone",
                                                   "remote.*.url",
                                                   "remote.*.fetch",
                                                   "remote.*.promisor",
                                                   "remote.*.partialclonefilter",
                                                   "branch.*.remote",
                                                   "branch.*.merge",
                                                   "submodule.active",
                                                   "submodule.*.active",
                                                   "submodule.*.url",
                                                   "user.name",
                                                   "user.email"});

// The copy's files have other inodes and change times. If git minded, it would read them all.
constexpr const char* kOurs =
    "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n";

// A token may stand in a URL as the user, the password or the query. Only ssh needs the user.
std::string WithoutCredentials(std::string url) {
  if (url.starts_with("ext::")) return "ext::";  // The rest is a command line.
  const size_t scheme = url.find("://");
  if (scheme == std::string::npos) return url;
  const size_t host = scheme + 3;
  if (const size_t at = url.rfind('@'); at != std::string::npos && at >= host) {
    const size_t colon = url.find(':', host);
    if (!url.starts_with("ssh://")) {
      url.erase(host, at + 1 - host);
    } else if (colon < at) {
      url.erase(colon, at - colon);
    }
  }
  return url.substr(0, url.find('?'));
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

// The config file for a copy of a repository, from the output of `git config --list -z`. It keeps
// only settings that are known to be needed and to hold no credentials.
std::string ConfigForCopy(std::string_view listed) {
  std::string config;
  std::string last_heading;
  for (const std::string& setting : SplitSkippingEmpty(listed, '\0')) {
    const size_t newline = setting.find('\n');
    const std::string key = setting.substr(0, newline);
    const auto matches = [&](const char* glob) { return fnmatch(glob, key.c_str(), 0) == 0; };
    if (std::ranges::none_of(kKept, matches)) continue;
    const size_t first = key.find('.');
    const size_t last = key.rfind('.');
    std::string heading = key.substr(0, first);
    // Fetching from a URL can make a remote that is named after it.
    if (first != last) {
      heading += ' ' + Quoted(WithoutCredentials(key.substr(first + 1, last - first - 1)));
    }
    if (heading != last_heading) config += Format("[{}]\n", heading);
    last_heading = std::move(heading);
    const std::string value = newline == std::string::npos ? "true" : setting.substr(newline + 1);
    config += Format("\t{} = {}\n", key.substr(last + 1), Quoted(WithoutCredentials(value)));
  }
  return config + kOurs;
}

constexpr std::string_view kPointer = "gitdir:";
constexpr int kMaxAlternates = 5;  // One behind another, as in git.
// From this size a pack is marked as kept, or each agent's `git gc` would write a copy of it.
constexpr off_t kLargePack = 16 * kMiB;

constexpr auto kOwnParts =
    std::to_array<const char*>({"HEAD", "index", "info/sparse-checkout", "ORIG_HEAD", "MERGE_HEAD",
                                "MERGE_MODE", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                "REBASE_HEAD", "rebase-apply", "rebase-merge", "sequencer"});
constexpr auto kCommonParts =
    std::to_array<const char*>({"refs", "packed-refs", "reftable", "shallow", "info/attributes",
                                "info/exclude", "lfs/objects"});

// Leaves out symlinks, and what a git that is at work has not finished.
Result<void> AddPart(FolderContents& listing, const Entry& entry) {
  const fs::path name = fs::path(entry.name).filename();
  if (S_ISLNK(entry.status.st_mode) || name.extension() == ".lock") return {};
  const bool is_draft = name.native().starts_with("tmp_") || name.native().starts_with(".tmp");
  if (is_draft && IsHistory(entry)) return {};
  BH_TRY(listing.Add(entry));
  if (name.extension() == ".pack" && IsHistory(entry) && entry.status.st_size >= kLargePack) {
    BH_TRY(listing.AddMadeUp(fs::path(entry.name).replace_extension(".keep"), ""));
  }
  if (!entry.is_folder()) return {};
  BH_ASSIGN(const std::vector<Entry> inner, listing.Read(entry));
  for (const Entry& next : inner) BH_TRY(AddPart(listing, next));
  return {};
}

// Some tools share a part between repositories by a symlink. One to anything else is not followed.
Result<void> AddPart(FolderContents& listing, const fs::path& source, std::string name) {
  BH_ASSIGN(const std::optional<Entry> entry, listing.Find(source, std::move(name)));
  if (!entry || fs::path(entry->source).filename() != source.filename()) return {};
  return AddPart(listing, *entry);
}

// Adds the objects, with those that the repository borrows, as after `git clone --shared`.
Result<void> AddObjects(FolderContents& listing, const fs::path& objects, const std::string& name,
                        int depth = 0) {
  for (const std::string& line : SplitSkippingEmpty(TextOf(objects / "info/alternates"), '\n')) {
    if (line.starts_with('#') || depth == kMaxAlternates) continue;
    BH_TRY(AddObjects(listing, objects / line, name, depth + 1));
  }
  BH_ASSIGN(const std::optional<Entry> folder, listing.Find(objects, name));
  if (!folder || !folder->is_folder()) return {};
  BH_TRY(listing.Add(*folder));
  BH_ASSIGN(const std::vector<Entry> inner, listing.Read(*folder));
  for (const Entry& entry : inner) {
    const std::string part = fs::path(entry.name).filename();
    const bool is_loose = part.size() == 2 && isxdigit(part[0]) != 0 && isxdigit(part[1]) != 0;
    if (is_loose || part == "pack") BH_TRY(AddPart(listing, entry));
  }
  return {};
}

}  // namespace

bool IsHistory(const Entry& entry) { return entry.name.find(".git/objects/") != std::string::npos; }

std::optional<Repository> Repository::At(const fs::path& folder, std::stop_token stop) {
  Repository repository;
  repository.folder_ = folder;
  repository.own_ = folder / ".git";
  if (const std::string text = TextOf(repository.own_); text.starts_with(kPointer)) {
    repository.own_ = folder / Trimmed(text.substr(kPointer.size()));
  }
  if (!IsFile(repository.own_ / "HEAD")) return std::nullopt;
  const std::string common = Trimmed(TextOf(repository.own_ / "commondir"));
  repository.common_ = common.empty() ? repository.own_ : repository.own_ / common;
  if (!IsFolder(repository.common_ / "objects") || !IsFolder(repository.common_ / "refs")) {
    return std::nullopt;
  }
  repository.stop_ = std::move(stop);
  return repository;
}

Result<std::string> Repository::Excludes() const {
  const char* config = std::getenv("XDG_CONFIG_HOME");
  const char* home = std::getenv("HOME");
  fs::path usual = config != nullptr ? config : "";
  if (usual.empty() && home != nullptr) usual = fs::path(home) / ".config";
  BH_ASSIGN(const std::string file, Git({"--git-dir", own_, "config", "--type=path", "--default",
                                         usual.empty() ? "/dev/null" : usual / "git/ignore",
                                         "--get", "core.excludesFile"}));
  return TextOf(folder_ / Trimmed(file)) + '\n' + TextOf(common_ / "info/exclude");
}

Result<std::vector<std::string>> Repository::Tracked() const {
  BH_ASSIGN(const std::string listed,
            Git({"--git-dir", own_, "--work-tree", folder_, "ls-files", "-z", "--full-name"}));
  std::vector<std::string> paths = SplitSkippingEmpty(listed, '\0');
  const std::string prefix = folder_ / "";
  for (std::string& path : paths) path.insert(0, prefix);
  std::ranges::sort(paths);
  return paths;
}

Result<void> Repository::AddTo(FolderContents& listing, const std::string& name) const {
  if (own_ != common_ && IsFolder(common_ / "reftable")) {
    return Fail(Code::kUnsupported,
                "{} is a linked worktree of a repository that keeps its refs in a reftable; use a "
                "clone of it, or exclude .git",
                Printable(folder_.native()));
  }
  BH_ASSIGN(std::string config, Config());
  BH_TRY(listing.AddMadeUp(name + "/config", std::move(config)));
  for (const char* part : kOwnParts) BH_TRY(AddPart(listing, own_ / part, name + '/' + part));
  for (const std::string& part : NamesIn(own_)) {
    if (part.starts_with("sharedindex.")) BH_TRY(AddPart(listing, own_ / part, name + '/' + part));
  }
  for (const char* part : kCommonParts) BH_TRY(AddPart(listing, common_ / part, name + '/' + part));
  // The objects go last, so that they include all that the refs named.
  return AddObjects(listing, common_ / "objects", name + "/objects");
}

Result<std::string> Repository::Git(const std::vector<std::string>& arguments) const {
  // A repository's own settings could otherwise have git run a program, or fetch.
  HostProgram git{.argv = {"git", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"},
                  .env = {"GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=", "GIT_OPTIONAL_LOCKS=0"}};
  for (const char* name : {"HOME", "XDG_CONFIG_HOME"}) {
    if (const char* value = std::getenv(name)) git.env.push_back(Format("{}={}", name, value));
  }
  git.argv.insert(git.argv.end(), arguments.begin(), arguments.end());
  return Run(git, [this]() -> Result<void> {
    if (stop_.stop_requested()) return Fail(Code::kCancelled, "it was cancelled");
    return {};
  });
}

Result<std::string> Repository::Config() const {
  std::string listed;
  for (const fs::path& file : {common_ / "config", own_ / "config.worktree"}) {
    if (!IsFile(file)) continue;
    BH_ASSIGN(const std::string more, Git({"config", "--file", file, "--list", "-z"}));
    listed += more;
  }
  return ConfigForCopy(listed);
}

Result<GitRules> GitRules::Of(const Repository& repository, const fs::path& folder) {
  BH_ASSIGN(std::vector<std::string> tracked, repository.Tracked());
  GitRules rules;
  rules.tracked_ = std::make_shared<std::vector<std::string>>(std::move(tracked));
  BH_ASSIGN(const std::string excludes, repository.Excludes());
  rules.Push(excludes, folder);
  return rules;
}

Result<GitRules> GitRules::Around(const fs::path& top, const std::stop_token& stop) {
  const std::vector<fs::path> above = Upwards(top);
  for (size_t i = 0; i < above.size(); ++i) {
    const std::optional<Repository> repository = Repository::At(above[i], stop);
    if (!repository) continue;
    if (i == 0) break;
    BH_ASSIGN(GitRules rules, Of(*repository, above[i]));
    for (; i > 0; --i) {
      rules.Enter(above[i]);
      if (rules.Ignores(above[i - 1].native(), true) && !rules.TracksIn(top)) return GitRules();
    }
    return rules;
  }
  return GitRules();
}

void GitRules::Enter(const fs::path& folder) { Push(TextOf(folder / ".gitignore"), folder); }

void GitRules::Push(std::string_view patterns, const fs::path& folder) {
  ignored_.Push(patterns, (folder / "").native());
}

bool GitRules::Tracks(const std::string& path) const {
  return tracked_ && std::ranges::binary_search(*tracked_, path);
}

bool GitRules::TracksIn(const std::string& folder) const {
  if (!tracked_) return false;
  const auto next = std::ranges::lower_bound(*tracked_, folder + '/');
  return next != tracked_->end() && next->starts_with(folder + '/');
}

}  // namespace bulkhead::imports
