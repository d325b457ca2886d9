#include "broker/control/secret_files.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/sandboxes/imports/workspace.h"

namespace bulkhead::control {
namespace {

bool LeadsTo(const std::filesystem::path& from, const std::filesystem::path& file) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(from, error);
  return !error && IsWithin(file, real);
}

Result<void> CheckSecretFile(const topologies::Topology& topology,
                             const std::filesystem::path& file, const std::filesystem::path& home) {
  const auto refuse = [&](const std::string& who, std::string_view key, std::string_view fix) {
    return Fail(Code::kInvalid, "{} could read the secrets in {} through its `{}`; {}", who,
                Printable(file.native()), key, fix);
  };
  constexpr std::string_view kMove = "move that file elsewhere";
  const auto shows = [&](const auto& entry) { return LeadsTo(entry.from, file); };
  for (const topologies::Template& baked : topology.templates) {
    if (std::ranges::any_of(baked.files, shows)) {
      return refuse("template " + baked.name, "files", kMove);
    }
  }
  std::vector<topologies::Workspace> cleared;
  for (const topologies::Agent& agent : topology.agents) {
    if (std::ranges::any_of(agent.files, shows)) return refuse(agent.name, "files", kMove);
    if (std::ranges::any_of(agent.mounts, shows)) return refuse(agent.name, "mounts", kMove);
    const std::optional<topologies::Workspace>& workspace = agent.workspace;
    if (!workspace || !shows(*workspace) || std::ranges::count(cleared, *workspace) > 0) continue;
    BH_ASSIGN(const bool has, imports::WorkspaceHas(*workspace, home, file));
    if (has) return refuse(agent.name, "workspace", "name that file in .gitignore or `exclude`");
    cleared.push_back(*workspace);
  }
  return {};
}

}  // namespace

Result<void> CheckSecretFiles(const topologies::Topology& topology,
                              const std::vector<std::filesystem::path>& files,
                              const std::filesystem::path& home) {
  for (const std::filesystem::path& file : files) BH_TRY(CheckSecretFile(topology, file, home));
  return {};
}

}  // namespace bulkhead::control
