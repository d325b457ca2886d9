#include "broker/sessions/unsaved_work.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/format.h"
#include "base/fs/compare.h"
#include "base/units.h"

namespace bulkhead::sessions {
namespace {

using imports::GitRules;
using MaybeEntry = std::optional<LayeredFolder::Entry>;

// Of all the .gitignore files from the top down to one folder, since those are in memory together.
constexpr uint64_t kMostIgnoreBytes = kMiB;
constexpr uint64_t kLargestRefFile = 64 * kMiB;
constexpr size_t kMostRefs = 1'000'000;

Result<std::string> ContentOf(const Result<MaybeEntry>& found, uint64_t limit) {
  BH_ASSIGN(const MaybeEntry entry, found);
  if (!entry || !entry->is_file()) return std::string();
  BH_ASSIGN(const Fd file, entry->OpenFile());
  return ReadAll(file.get(), limit);
}

class WorkFinder {
 public:
  explicit WorkFinder(const WorkSearch& search) : search_(search) {}

  const WorkFound& found() const { return found_; }

  Result<void> Compare(const LayeredFolder& before, const LayeredFolder& after,
                       const fs::path& folder, GitRules rules, uint64_t room, bool is_ignored) {
    if (before.HasSameLayersAs(after)) return {};
    BH_ASSIGN(const LayeredFolder git, after.Enter(".git"));
    if (git.exists() && !is_ignored) {
      BH_ASSIGN(const LayeredFolder git_before, before.Enter(".git"));
      BH_TRY(CompareRefs(git_before, git));
    }
    // The rules of a repository end where another begins.
    BH_ASSIGN(const MaybeEntry dot_git, after.Find(".git"));
    if (folder != search_.top && dot_git) rules = {};
    const Result<std::string> patterns = ContentOf(after.Find(".gitignore"), room);
    if (!patterns) return Fail(patterns.error().code, "a .gitignore: {}", patterns.error().message);
    rules.Push(*patterns, folder);
    room -= patterns->size();

    BH_ASSIGN(const std::vector<std::string> names, NamesInEither(before, after));
    for (const std::string& name : names) {
      if (found_.files >= kMostFilesCounted) break;
      if (name == ".git") continue;
      BH_TRY(CheckTime());
      const fs::path path = folder / name;
      BH_ASSIGN(const MaybeEntry was, before.Find(name));
      BH_ASSIGN(const MaybeEntry is, after.Find(name));
      const bool was_given = was && was->layer < search_.given_layers;
      BH_ASSIGN(const bool is_same, AreSame(IfContent(was), IfContent(is)));
      if (!is_same && (was_given || !(is_ignored || rules.Ignores(path.native(), false)))) {
        ++found_.files;
      }
      if (!(was && was->is_folder()) && !(is && is->is_folder())) continue;
      const bool is_ignored_inside = is_ignored || rules.Ignores(path.native(), true);
      if (is_ignored_inside && !was_given) continue;
      BH_ASSIGN(const LayeredFolder old_inner, before.Enter(name));
      BH_ASSIGN(const LayeredFolder new_inner, after.Enter(name));
      BH_TRY(Compare(old_inner, new_inner, path, rules, room, is_ignored_inside));
    }
    return {};
  }

 private:
  Result<void> CheckTime() const {
    if (std::chrono::steady_clock::now() < search_.deadline) return {};
    return Error{Code::kTimeout, "it took too long"};
  }

  Result<void> CompareRefs(const LayeredFolder& before, const LayeredFolder& after) {
    if (found_.has_commits || before.HasSameLayersAs(after)) return {};
    std::set<std::string> known;
    std::set<std::string> named;
    BH_TRY(CollectTips(before, "/", /*with_remotes=*/true, known));
    BH_TRY(CollectTips(after, "/", /*with_remotes=*/false, named));
    // A copy starts without reflogs, so this finds a commit that no ref names any more.
    BH_ASSIGN(const LayeredFolder logs, after.Enter("logs"));
    BH_ASSIGN(const std::string moves, ContentOf(logs.Find("HEAD"), kLargestRefFile));
    found_.has_commits =
        !std::ranges::includes(known, named) || moves.find("\tcommit") != std::string::npos;
    return CompareObjects(before, after);
  }

  Result<void> CompareObjects(const LayeredFolder& git_before, const LayeredFolder& git_after) {
    BH_ASSIGN(const LayeredFolder before, git_before.Enter("objects"));
    BH_ASSIGN(const LayeredFolder after, git_after.Enter("objects"));
    BH_ASSIGN(const std::vector<std::string> names, after.Names());
    for (const std::string& name : names) {
      if (name.size() != 2) continue;  // Loose objects are in folders named by two digits.
      BH_ASSIGN(const LayeredFolder old_part, before.Enter(name));
      BH_ASSIGN(const LayeredFolder new_part, after.Enter(name));
      if (old_part.HasSameLayersAs(new_part)) continue;
      BH_ASSIGN(const std::vector<std::string> had, old_part.Names());
      BH_ASSIGN(const std::vector<std::string> has, new_part.Names());
      found_.has_objects |= !std::ranges::includes(had, has);
    }
    return {};
  }

  // Adds the objects that refs name, in a .git folder and in those of its submodules and worktrees.
  // A reftable is not read: it stands for itself, by a name that changes with each write.
  Result<void> CollectTips(const LayeredFolder& folder, const std::string& path, bool with_remotes,
                           std::set<std::string>& tips) const {
    const bool has_refs = path.find("/refs/") != std::string::npos;
    BH_ASSIGN(const MaybeEntry head, folder.Find("HEAD"));
    const bool is_git_folder = !has_refs && head;
    BH_ASSIGN(const std::vector<std::string> names, folder.Names());
    for (const std::string& name : names) {
      BH_TRY(CheckTime());
      BH_ASSIGN(const MaybeEntry entry, folder.Find(name));
      if (!entry || entry->is_whiteout()) continue;
      if (entry->is_folder()) {
        const bool leads_to_refs =
            name == "refs" || name == "reftable" || name == "modules" || name == "worktrees";
        if (is_git_folder && !leads_to_refs) continue;
        if (!with_remotes && name == "remotes" && path.ends_with("/refs/")) continue;
        BH_ASSIGN(const LayeredFolder inner, folder.Enter(name));
        BH_TRY(CollectTips(inner, path + name + '/', with_remotes, tips));
      } else if (has_refs || name == "HEAD" || name == "packed-refs") {
        BH_ASSIGN(const std::string text, ContentOf(entry, kLargestRefFile));
        BH_TRY(AddTips(text, with_remotes, tips));
      } else if (path.ends_with("/reftable/")) {
        tips.insert(name);
      }
    }
    return {};
  }

  static Result<void> AddTips(const std::string& text, bool with_remotes,
                              std::set<std::string>& tips) {
    constexpr size_t kSha1Digits = 40;
    constexpr size_t kSha256Digits = 64;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      const size_t digits = std::min(line.find_first_not_of("0123456789abcdef"), line.size());
      if (digits != kSha1Digits && digits != kSha256Digits) continue;
      if (!with_remotes && line.find(" refs/remotes/") == digits) continue;
      tips.insert(line.substr(0, digits));
      if (tips.size() > kMostRefs) return Error{Code::kTooLarge, "a repository has too many refs"};
    }
    return {};
  }

  const WorkSearch& search_;
  WorkFound found_;
};

}  // namespace

Result<WorkFound> FindWork(const WorkSearch& search) {
  BH_ASSIGN(const LayeredFolder before, LayeredFolder::Open(search.before));
  BH_ASSIGN(const LayeredFolder after, LayeredFolder::Open(search.after));
  WorkFinder finder(search);
  BH_TRY(finder.Compare(before, after, search.top, search.rules, kMostIgnoreBytes,
                        /*is_ignored=*/false));
  return finder.found();
}

}  // namespace bulkhead::sessions
