#include "agentlink/supervisor/setup.h"

#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;

// Whatever an earlier life left at `to` is replaced, never written through. Folders are merged.
void CopyEntry(const fs::directory_entry& from, const fs::path& to) {
  const bool is_folder = fs::is_directory(from.symlink_status());
  if (is_folder && fs::is_directory(fs::symlink_status(to))) {
    fs::permissions(to, fs::perms::owner_all, fs::perm_options::add);
    return;
  }
  fs::remove_all(to);
  if (is_folder) {
    fs::create_directory(to);
  } else {
    fs::copy(from, to, fs::copy_options::copy_symlinks);
  }
}

Result<void> CopySeed(const fs::path& seed, const fs::path& workspace) {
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
