#include "broker/sandboxes/imports/workspace.h"

#include <algorithm>

#include "agentlink/artifact/ignore.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/imports/folder_contents.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/imports/repository.h"

namespace bulkhead::imports {
namespace {

using artifact::IgnoreList;
using Entry = FolderContents::Entry;

// What holds for an entry, and for all within it that no other rule names.
enum class EntryRule { kPlain, kIgnored, kExcluded, kIncluded };

class Selection {
 public:
  Selection(const topologies::Workspace& workspace, FolderContents& listing, std::stop_token stop)
      : listing_(listing), stop_(std::move(stop)) {
    for (const std::string& pattern : workspace.exclude) exclude_.Add(Anchored(pattern));
    for (const std::string& pattern : workspace.include) Include(Anchored(pattern));
  }

  Result<void> AddAll() {
    const Entry top = listing_.top();
    BH_ASSIGN(GitRules rules, GitRules::Around(top.source, stop_));
    return AddContents(top, EntryRule::kPlain, std::move(rules));
  }

 private:
  static std::string_view Anchored(std::string_view pattern) {
    return pattern.starts_with("./") ? pattern.substr(1) : pattern;
  }

  void Include(std::string_view pattern) {
    include_.Add(pattern);
    std::vector<std::string> parts = SplitSkippingEmpty(pattern, '/');
    if (!parts.empty() && parts.back() != "**") parts.pop_back();
    std::string way;
    for (const std::string& part : parts) ways_in_.Add(way += '/' + part);
  }

  EntryRule ByTopology(const std::string& name, bool is_folder, EntryRule around) const {
    if (include_.Ignores(name, is_folder).value_or(false)) return EntryRule::kIncluded;
    return exclude_.Ignores(name, is_folder).value_or(false) ? EntryRule::kExcluded : around;
  }

  Result<void> AddContents(const Entry& folder, EntryRule standing, GitRules rules) {
    BH_ASSIGN(const std::vector<Entry> entries, listing_.Read(folder));
    const auto is_git = [](const Entry& entry) { return entry.source.ends_with("/.git"); };
    if (const auto git = std::ranges::find_if(entries, is_git); git != entries.end()) {
      BH_TRY(EnterRepository(folder, git->name, standing, rules));
    }
    rules.Enter(folder.source);
    for (const Entry& entry : entries) {
      if (!is_git(entry)) BH_TRY(Add(entry, standing, rules));
    }
    return {};
  }

  Result<void> EnterRepository(const Entry& folder, const std::string& git, EntryRule standing,
                               GitRules& rules) {
    standing = ByTopology(git, true, standing);
    const bool wanted = standing == EntryRule::kPlain || standing == EntryRule::kIncluded;
    const std::optional<Repository> repository = Repository::At(folder.source, stop_);
    if (!repository && wanted && folder.name.empty() && IsFile(folder.source + "/.git")) {
      return Fail(Code::kInvalid,
                  "its .git points to no repository; run `git worktree repair`, or exclude .git");
    }
    if (!repository) return {};
    BH_ASSIGN(rules, GitRules::Of(*repository, folder.source));
    return wanted ? repository->AddTo(listing_, git) : Result<void>();
  }

  Result<void> Add(const Entry& entry, EntryRule around, const GitRules& rules) {
    EntryRule standing = ByTopology(entry.name, entry.is_folder(), around);
    if (standing == EntryRule::kPlain && rules.Ignores(entry.source, entry.is_folder())) {
      standing = EntryRule::kIgnored;
    }
    if (standing == EntryRule::kIgnored && rules.Tracks(entry.source)) standing = EntryRule::kPlain;
    const bool wanted = standing == EntryRule::kPlain || standing == EntryRule::kIncluded;
    if (!entry.is_folder()) return wanted ? listing_.Add(entry) : Result<void>();

    const bool has_tracked = standing == EntryRule::kIgnored && rules.TracksIn(entry.source);
    if (!wanted && !has_tracked && !ways_in_.Ignores(entry.name, true).value_or(false)) return {};
    BH_TRY(listing_.Add(entry));
    const size_t before = listing_.size();
    BH_TRY(AddContents(entry, standing, rules));
    if (!wanted && listing_.size() == before) listing_.RemoveLast();
    return {};
  }

  FolderContents& listing_;
  std::stop_token stop_;
  IgnoreList exclude_;
  IgnoreList include_;
  IgnoreList ways_in_;  // The folders that a pattern of `include` leads through.
};

Result<FolderContents> Select(const topologies::Workspace& workspace, const ImportJob& job) {
  BH_ASSIGN(FolderContents listing, FolderContents::Of(workspace.from, job));
  BH_TRY(Selection(workspace, listing, job.stop).AddAll());
  return listing;
}

Error About(const topologies::Workspace& workspace, const Error& error) {
  return Fail(error.code, "cannot copy the workspace {}: {}{}", Printable(workspace.from.native()),
              error.message, error.code == Code::kTooLarge ? "; exclude some of it" : "");
}

}  // namespace

Result<std::string> WorkspaceKey(const topologies::Workspace& workspace, const fs::path& home,
                                 const std::stop_token& stop) {
  const ImportJob job{.home = home, .stop = stop};
  const Result<FolderContents> listing = Select(workspace, job);
  if (!listing) return About(workspace, listing.error());
  return listing->Key();
}

Result<bool> WorkspaceHas(const topologies::Workspace& workspace, const fs::path& home,
                          const fs::path& file) {
  const ImportJob job{.home = home};
  const Result<FolderContents> listing = Select(workspace, job);
  if (!listing) return About(workspace, listing.error());
  return listing->Has(file);
}

Result<void> SnapshotWorkspace(const topologies::Workspace& workspace, const ImportJob& job,
                               const fs::path& earlier) {
  const Result<FolderContents> listing = Select(workspace, job);
  if (!listing) return About(workspace, listing.error());
  // A repack moves objects from one file to another, and a copy with neither has lost them.
  Result<void> copied = listing->Copy(IsHistory, Stamps::Of(earlier, job.uid));
  if (copied) copied = listing->FileStamps().SaveBeside(job.into);
  return copied ? copied : About(workspace, copied.error());
}

}  // namespace bulkhead::imports
