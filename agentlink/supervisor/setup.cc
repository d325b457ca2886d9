#include "agentlink/supervisor/setup.h"

#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "agentlink/supervisor/seeding.h"
#include "base/format.h"

namespace bulkhead::supervisor {

namespace fs = std::filesystem;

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
