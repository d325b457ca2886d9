#include "agentlink/supervisor/seeding.h"

#include <unistd.h>

#include <cstdio>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;

void CopyEntry(const fs::directory_entry& from, const fs::path& to) {
  const bool is_folder = fs::is_directory(from.symlink_status());
  if (is_folder && fs::is_directory(fs::symlink_status(to))) {
    fs::permissions(to, fs::perms::owner_all, fs::perm_options::add);
    return;
  }
  fs::remove_all(to);
  if (is_folder) {
    fs::create_directory(to);
    return;
  }
  std::error_code error;
  fs::copy(from, to, fs::copy_options::copy_symlinks, error);
  if (!error) return;
  std::remove(to.c_str());  // A part of the file would later pass for the agent's edit.
  throw fs::filesystem_error("copy", error);
}

// The agent may have taken its own permissions away from the folders above `name`.
fs::path OpenUpPathTo(const fs::path& workspace, const fs::path& name) {
  fs::path folder = workspace;
  for (const fs::path& part : name.parent_path()) {
    fs::permissions(folder /= part, fs::perms::owner_all, fs::perm_options::add);
  }
  return workspace / name;
}

void MoveAside(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return;
  // An overlay renames no folder of a lower layer.
  if (errno != EXDEV) throw fs::filesystem_error("rename", {errno, std::generic_category()});
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  fs::remove_all(from);
}

Result<void> TakeSteps(const fs::path& file, const fs::path& workspace) {
  if (access(file.c_str(), F_OK) != 0) return {};
  BH_ASSIGN(const std::string packed, ReadFile(file, kGiB));
  BH_ASSIGN(const auto steps, wire::Decode<SeedSteps>(packed));
  std::string name;
  try {
    for (const wire::Bytes& removal : steps.removals) {
      name = removal.data;
      fs::remove(OpenUpPathTo(workspace, name));
    }
    for (const SeedSteps::Move& move : steps.moves) {
      name = move.from.data;
      MoveAside(OpenUpPathTo(workspace, name), workspace / move.to.data);
    }
  } catch (const fs::filesystem_error& error) {
    return SystemError(error.code().value(),
                       Format("cannot update {} in the workspace", Excerpt(name, 200)));
  }
  return {};
}

}  // namespace

Result<void> CopySeed(const fs::path& seed, const fs::path& workspace) {
  BH_TRY(TakeSteps(SeedSteps::FileOf(seed), workspace));
  fs::path name = "`files`";
  try {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(seed)) {
      name = entry.path().lexically_relative(seed);
      CopyEntry(entry, workspace / name);
    }
  } catch (const fs::filesystem_error& error) {
    return SystemError(error.code().value(),
                       Format("cannot copy {} into the workspace", Excerpt(name.native(), 200)));
  }
  return {};
}

}  // namespace bulkhead::supervisor
