#pragma once

// Builds the plan from which the warden makes a bubblewrap sandbox.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/supervisor/warden.h"
#include "base/path.h"

namespace bulkhead::sandbox {

// Collects bubblewrap's options, and what the warden must get ready for them. Mounts are added from
// the outside in. Whatever bubblewrap would have to create in a tree that lasts, and so may hold
// any symlink, is made by the warden first.
class PlanBuilder {
 public:
  // Whose choice a path in the sandbox is. Ours displace what is in their way.
  enum class Chosen { kByUs, kByUser };

  // With `stage`, the warden mounts everything first in a namespace of its own: for a user who
  // cannot reach the host's paths, or a bubblewrap that cannot bound a tmpfs.
  explicit PlanBuilder(bool stage) : stage_(stage) {}

  void Add(std::initializer_list<std::string_view> words);
  // Returns the number of a descriptor that has `content`.
  std::string Input(std::string content);

  // A writable folder that outlasts the life. If it is "/", it must come first.
  void Keep(const fs::path& from, std::optional<supervisor::Overlay> overlay, const fs::path& to);

  // These mount read-only. Share is for what any user can reach, and keeps its path.
  void Share(const fs::path& path);
  void Show(const fs::path& from, const fs::path& to, Chosen chosen);
  void CoverWithEmptyFile(const fs::path& path);

  void Tmpfs(const fs::path& at, uint64_t size);
  // "--proc" or "--dev".
  void Special(std::string_view option, const fs::path& at);

  // These two give way to what a template or the agent has put at the same path.
  void File(const fs::path& path, std::string content);
  void Symlink(const fs::path& path, const std::string& target, Chosen chosen);

  // `lock` is taken if the warden has to work in the kept folders.
  supervisor::WardenPlan Finish(const fs::path& bwrap, const fs::path& lock,
                                const std::vector<std::string>& command) &&;

 private:
  struct Mounted {
    fs::path at;
    std::optional<size_t> kept;  // Its index in `kept_`.
  };
  struct Kept {
    supervisor::Staged staged;
    size_t word = 0;  // The option that names its source.
  };

  // Returns false if the path is in no kept folder, and so is left to bubblewrap.
  bool Reserve(const fs::path& path, supervisor::MountPoint place);
  void ReserveMountPoint(const fs::path& at, bool is_folder, Chosen chosen);
  bool AddToScaffold(const fs::path& path, supervisor::MountPoint place);
  std::string Stage(supervisor::Staged staged);

  bool stage_;
  std::vector<std::string> words_;
  std::vector<Mounted> mounted_;
  std::vector<Kept> kept_;
  supervisor::WardenPlan plan_;
};

}  // namespace bulkhead::sandbox
