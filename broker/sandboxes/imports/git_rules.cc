#include "broker/sandboxes/imports/git_rules.h"

#include <algorithm>

#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {

namespace fs = std::filesystem;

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
