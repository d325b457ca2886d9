#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "agentlink/artifact/ignore.h"
#include "base/result.h"
#include "broker/sandboxes/imports/repository.h"

namespace bulkhead::imports {

// What git ignores and tracks among the entries of one folder. Paths are absolute.
class GitRules {
 public:
  // The rules at the top of a repository, where those around it end.
  static Result<GitRules> Of(const Repository& repository, const std::filesystem::path& folder);
  // Those of a repository that `top` is a part of. One that ignores all of `top` has no say.
  static Result<GitRules> Around(const std::filesystem::path& top, const std::stop_token& stop);

  // Adds the folder's .gitignore.
  void Enter(const std::filesystem::path& folder);
  // The same, given the file's text.
  void Push(std::string_view patterns, const std::filesystem::path& folder);

  bool Ignores(std::string_view path, bool is_folder) const;
  bool Tracks(const std::string& path) const;
  bool TracksIn(const std::string& folder) const;

 private:
  struct Level {
    artifact::IgnoreList list;
    size_t prefix = 0;  // The length of its folder's path, with the slash.
    std::shared_ptr<const Level> outer;
  };

  std::shared_ptr<const Level> innermost_;
  std::shared_ptr<const std::vector<std::string>> tracked_;
};

}  // namespace bulkhead::imports
