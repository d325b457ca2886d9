#include "agentlink/supervisor/setup.h"

#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/format.h"
#include "base/fs/copy.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::supervisor {
namespace {

// The agent may have taken its own permissions away from the folders above `name`.
fs::path OpenUpPathTo(const fs::path& workspace, const fs::path& name) {
  fs::path folder = workspace;
  std::error_code ignored;  // The next step says what is wrong.
  for (const fs::path& part : name.parent_path()) {
    fs::permissions(folder /= part, fs::perms::owner_all, fs::perm_options::add, ignored);
  }
  return workspace / name;
}

Result<void> MoveAside(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return {};
  // An overlay renames no folder of a lower layer.
  if (errno != EXDEV) return Cannot("move", from.native());
  const mode_t mode = ModeAt(AT_FDCWD, from.c_str());
  if (mkdir(to.c_str(), (mode & ACCESSPERMS) | S_IRWXU) != 0) return Cannot("create", to.native());
  BH_TRY(
      CopyInto(from, to, [](const std::string& path) { return "cannot copy " + Excerpt(path); }));
  return RemoveTree(from);
}

Result<void> TakeSteps(const fs::path& file, const fs::path& workspace) {
  if (access(file.c_str(), F_OK) != 0) return {};
  BH_ASSIGN(const std::string packed, ReadFile(file, kGiB));
  BH_ASSIGN(const auto steps, wire::Decode<SeedSteps>(packed));
  const auto failure = [](const wire::Bytes& name) {
    return Format("cannot update {} in the workspace", Excerpt(name.data, 200));
  };
  for (const wire::Bytes& removal : steps.removals) {
    // Not RemoveTree: a folder that still holds anything has some of the agent's work.
    if (std::remove(OpenUpPathTo(workspace, removal.data).c_str()) == 0 || errno == ENOENT)
      continue;
    const int number = errno;
    return SystemError(number, failure(removal));
  }
  for (const auto& [from, to] : steps.moves) {
    BH_TRY(Reworded(MoveAside(OpenUpPathTo(workspace, from.data), workspace / to.data),
                    failure(from)));
  }
  return {};
}

// Takes the seed's steps, and copies it. Whatever is then in the workspace under the same name is
// replaced, never written through. Folders are merged.
Result<void> CopySeed(const fs::path& seed, const fs::path& workspace) {
  BH_TRY(TakeSteps(SeedSteps::FileOf(seed), workspace));
  const auto describe = [](const std::string& path) {
    return Format("cannot copy {} into the workspace",
                  path.empty() ? "`files`" : Excerpt(path, 200));
  };
  return CopyInto(seed / "", workspace, describe, ACCESSPERMS);
}

}  // namespace

Result<Fd> SetUp(const Start& start) {
  if (start.seed) BH_TRY(CopySeed(*start.seed, start.workspace));
  std::error_code error;
  fs::create_directories(start.working_folder, error);
  if (!error) fs::current_path(start.working_folder, error);
  if (error) return SystemError(error.value(), "cannot enter " + start.working_folder);

  Fd folder;
  fs::path socket = start.socket;
  if (socket.native().size() >= sizeof(sockaddr_un::sun_path)) {
    BH_ASSIGN(folder, Open(socket.parent_path(), O_PATH | O_DIRECTORY));
    socket = Format("/proc/{}/fd/{}", getpid(), folder.get()) / socket.filename();
  }
  clearenv();
  for (const auto& [name, value] : start.env) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) return FailErrno("cannot set {}", name);
  }
  setenv("AGENTLINK_ENDPOINT", ("ipc://" + socket.native()).c_str(), 1);
  return folder;
}

}  // namespace bulkhead::supervisor
