#include "broker/sandboxes/volumes/seed_merge.h"

#include <climits>
#include <set>

#include "base/format.h"
#include "base/fs/compare.h"
#include "base/text.h"

namespace bulkhead::sandbox {
namespace {

using MaybeEntry = LayeredFolder::MaybeEntry;

Result<MaybeEntry> FindVisible(const LayeredFolder& folder, const std::string& name) {
  BH_ASSIGN(const MaybeEntry found, folder.Find(name));
  return found && found->is_whiteout() ? std::nullopt : found;
}

bool IsAFolder(const MaybeEntry& found) { return found && found->is_folder(); }

// Of two folders, it does not compare what they hold.
Result<bool> AreSameEntry(const MaybeEntry& one, const MaybeEntry& other) {
  if (IsAFolder(one) || IsAFolder(other)) return IsAFolder(one) && IsAFolder(other);
  if ((one && !IfContent(one)) || (other && !IfContent(other))) return false;  // As for a FIFO.
  return AreSame(one, other);
}

// The same folder in each of the trees.
struct MergedFolders {
  Result<MergedFolders> Enter(const std::string& name) const {
    MergedFolders inner{.path = path / name};
    for (const LayeredFolder& seed : seeds) {
      BH_ASSIGN(inner.seeds.emplace_back(), seed.Enter(name));
    }
    for (const LayeredFolder& old : olds) {
      BH_ASSIGN(inner.olds.emplace_back(), old.Enter(name));
    }
    BH_ASSIGN(inner.host, host.Enter(name));
    BH_ASSIGN(inner.agent, agent.Enter(name));
    return inner;
  }

  // How many of the old trees have `entry` under that name.
  Result<size_t> CountInOlds(const std::string& name, const MaybeEntry& entry) const {
    size_t count = 0;
    for (const LayeredFolder& old : olds) {
      BH_ASSIGN(const MaybeEntry was, FindVisible(old, name));
      BH_ASSIGN(const bool is_same, AreSameEntry(was, entry));
      count += is_same ? 1 : 0;
    }
    return count;
  }

  fs::path path;
  std::vector<LayeredFolder> seeds;  // Each seed alone. Only their names are visited.
  std::vector<LayeredFolder> olds;   // Each old seed, over the layers under it.
  LayeredFolder host;                // The new seed, likewise.
  LayeredFolder agent;
};

class MergePlanner {
 public:
  explicit MergePlanner(std::vector<fs::path> host_layers) : host_layers_(std::move(host_layers)) {}

  // Gives how many of the folder's entries are removed.
  Result<size_t> MergeFolder(const MergedFolders& folders) {
    std::set<std::string> names;
    for (const LayeredFolder& seed : folders.seeds) {
      BH_ASSIGN(const std::vector<std::string> listed, seed.Names());
      names.insert(listed.begin(), listed.end());
    }
    size_t removed = 0;
    for (const std::string& name : names) {
      BH_TRY(MergeEntry(folders, name));
      const std::vector<wire::Bytes>& removals = plan.steps.removals;
      if (!removals.empty() && removals.back().data == (folders.path / name).native()) ++removed;
    }
    return removed;
  }

  MergePlan plan;

 private:
  Result<void> MergeEntry(const MergedFolders& folders, const std::string& name) {
    const fs::path path = folders.path / name;
    BH_ASSIGN(const MaybeEntry hosts, FindVisible(folders.host, name));
    BH_ASSIGN(const MaybeEntry agents, FindVisible(folders.agent, name));
    BH_ASSIGN(const size_t unchanged, folders.CountInOlds(name, hosts));
    const bool is_changed = unchanged < folders.olds.size();
    if (IsAFolder(hosts)) {
      plan.copies.push_back({path});
      const size_t copies = plan.copies.size();
      BH_ASSIGN(const MergedFolders inner, folders.Enter(name));
      BH_TRY(MergeFolder(inner));
      if (plan.copies.size() == copies && (!is_changed || IsAFolder(agents))) {
        plan.copies.pop_back();
        return {};
      }
      return agents && !agents->is_folder() ? MakeWay(folders, name, /*is_needed=*/true)
                                            : Result<void>();
    }
    if (!is_changed) return {};
    BH_ASSIGN(const bool agree, AreSameEntry(hosts, agents));
    if (agree) return {};
    if (hosts) plan.copies.push_back({path, host_layers_[hosts->layer] / path});
    if (agents) return MakeWay(folders, name, /*is_needed=*/hosts.has_value());
    BH_ASSIGN(const MaybeEntry was, FindVisible(folders.olds.front(), name));
    if (was) Tell(path, "changed on the host, so it is back although the agent had deleted it");
    return {};
  }

  // Removes the agent's entry if it is as it was given. Otherwise the entry stays, under another
  // name if its own `is_needed` for the host's.
  Result<void> MakeWay(const MergedFolders& folders, const std::string& name, bool is_needed) {
    const fs::path path = folders.path / name;
    BH_ASSIGN(const MaybeEntry agents, FindVisible(folders.agent, name));
    const size_t removals = plan.steps.removals.size();
    const size_t conflicts = plan.conflicts.size();
    BH_ASSIGN(const size_t given, folders.CountInOlds(name, agents));
    bool is_as_given = given > 0;
    if (is_as_given && IsAFolder(agents)) {
      BH_ASSIGN(is_as_given, EmptyFolder(folders, name));
    }
    if (is_as_given) {
      plan.steps.removals.push_back({path.native()});
    } else if (is_needed) {
      plan.steps.removals.resize(removals);  // A folder is moved whole.
      plan.conflicts.resize(conflicts);
      BH_ASSIGN(const std::string free_name, FreeName(folders, name));
      const fs::path aside = folders.path / free_name;
      plan.steps.moves.push_back({{path.native()}, {aside.native()}});
      Tell(path, Format("changed on the host and in the sandbox; the agent's is kept as {}",
                        Printable(aside.native())));
    } else if (given == 0) {
      Tell(path, "is gone from the host, but stays because the agent had changed it");
    }
    return {};
  }

  // Removes what was given in a folder that the host no longer has. True if nothing is left.
  Result<bool> EmptyFolder(const MergedFolders& folders, const std::string& name) {
    BH_ASSIGN(const MergedFolders inner, folders.Enter(name));
    BH_ASSIGN(const size_t removed, MergeFolder(inner));
    size_t visible = 0;
    BH_TRY(inner.agent.ForEach([&](const LayeredFolder::Entry& entry) {
      visible += entry.is_whiteout() ? 0 : 1;
      return Result<void>();
    }));
    return visible == removed;
  }

  // main.py.agent, main.py.agent.2 and so on: no tool takes these for source files.
  Result<std::string> FreeName(const MergedFolders& folders, const std::string& name) {
    for (int number = 1;; ++number) {
      const std::string suffix = number == 1 ? ".agent" : Format(".agent.{}", number);
      std::string candidate = name.substr(0, NAME_MAX - suffix.size()) + suffix;
      BH_ASSIGN(const MaybeEntry agents, FindVisible(folders.agent, candidate));
      BH_ASSIGN(const MaybeEntry hosts, FindVisible(folders.host, candidate));
      if (!agents && !hosts && chosen_.insert(folders.path / candidate).second) return candidate;
    }
  }

  void Tell(const fs::path& path, std::string_view what) {
    plan.conflicts.push_back(Format("{} {}", Printable(path.native()), what));
  }

  std::vector<fs::path> host_layers_;
  std::set<fs::path> chosen_;  // Two long names may be cut to the same one.
};

}  // namespace

Result<MergePlan> PlanMerge(const MergeInputs& inputs) {
  const auto over_layers = [&](const fs::path& seed) {
    std::vector<fs::path> layers = inputs.under_seed;
    layers.insert(layers.begin(), seed);
    return layers;
  };
  MergedFolders top;
  for (const fs::path& seed : inputs.old_seeds) {
    BH_ASSIGN(top.seeds.emplace_back(), LayeredFolder::Open({seed}));
    BH_ASSIGN(top.olds.emplace_back(), LayeredFolder::Open(over_layers(seed)));
  }
  BH_ASSIGN(top.seeds.emplace_back(), LayeredFolder::Open({inputs.new_seed}));
  BH_ASSIGN(top.host, LayeredFolder::Open(over_layers(inputs.new_seed)));
  BH_ASSIGN(top.agent, LayeredFolder::Open(inputs.workspace));
  MergePlanner planner(over_layers(inputs.new_seed));
  BH_TRY(planner.MergeFolder(top));
  return std::move(planner.plan);
}

}  // namespace bulkhead::sandbox
