#pragma once

// What git ignores and tracks in a folder of the host's.

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "agentlink/artifact/ignore.h"
#include "base/result.h"
#include "broker/sandboxes/imports/repository.h"

namespace bulkhead::imports {

// The rules for the entries of one folder. Paths are absolute.
class GitRules {
 public:
  // The rules at the top of a repository, where those around it end.
  static Result<GitRules> Of(const Repository& repository, const std::filesystem::path& folder);
  // The rules of the repository that `top` lies in. One that ignores all of `top` has no say.
  static Result<GitRules> Around(const std::filesystem::path& top, const std::stop_token& stop);

  // Adds the folder's .gitignore.
  void Enter(const std::filesystem::path& folder);
  // Adds a .gitignore of that folder, given its text.
  void Push(std::string_view patterns, const std::filesystem::path& folder);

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
