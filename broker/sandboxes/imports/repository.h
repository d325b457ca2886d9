#pragma once

// Reads a git repository of the host's, for what it ignores and so that a copy can stand alone.

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "agentlink/artifact/ignore.h"
#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/folder_contents.h"

namespace bulkhead::imports {

// Whether the entry is one of the files in which a repository keeps its objects.
bool IsHistory(const FolderContents::Entry& entry);

// A git repository of the host's, as one of its working trees sees it.
class Repository {
 public:
  // The repository that `folder`/.git is, or points to.
  static std::optional<Repository> At(const fs::path& folder, std::stop_token stop);

  // The patterns that git ignores beside those in .gitignore files: the user's, then its own.
  Result<std::string> Excludes() const;

  // The absolute paths of its tracked files and submodules, sorted.
  Result<std::vector<std::string>> Tracked() const;

  // Adds a .git folder called `name` that needs nothing outside it. It has the history, the index
  // and any merge or rebase under way, and no hooks, reflogs or credentials.
  Result<void> AddTo(FolderContents& listing, const std::string& name) const;

 private:
  Repository() = default;

  Result<std::string> Git(const std::vector<std::string>& arguments) const;
  Result<std::string> Config() const;

  fs::path folder_;
  fs::path own_;     // Has this working tree's HEAD and index.
  fs::path common_;  // Has the history. It differs for a linked worktree.
  std::stop_token stop_;
};

// What git ignores and tracks among the entries of one folder. Paths are absolute.
class GitRules {
 public:
  // The rules at the top of a repository, where those around it end.
  static Result<GitRules> Of(const Repository& repository, const fs::path& folder);
  // The rules of the repository that `top` lies in. One that ignores all of `top` has no say.
  static Result<GitRules> Around(const fs::path& top, const std::stop_token& stop);

  // Adds the folder's .gitignore.
  void Enter(const fs::path& folder);
  // Adds a .gitignore of that folder, given its text.
  void Push(std::string_view patterns, const fs::path& folder);

  bool Ignores(std::string_view path, bool is_folder) const {
    return ignored_.Ignores(path, is_folder);
  }
  bool Tracks(const std::string& path) const;
  bool TracksIn(const std::string& folder) const;

 private:
  artifact::IgnoreStack ignored_;
  std::shared_ptr<const std::vector<std::string>> tracked_;
};

}  // namespace bulkhead::imports
