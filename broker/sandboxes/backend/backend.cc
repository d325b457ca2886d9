#include "broker/sandboxes/backend/backend.h"

#include <sys/stat.h>

#include "base/format.h"

namespace bulkhead::sandbox {

namespace fs = std::filesystem;

Result<fs::path> PrepareAgentSocket(const fs::path& life_folder) {
  const LifeFolder folder{life_folder};
  std::error_code error;
  fs::create_directories(folder.gate(), error);
  if (error) return SystemError(error.value(), "cannot create " + life_folder.native());
  // The sandbox's user may enter the gate, which it gets by a mount. Nobody else can reach it.
  if (chmod(life_folder.c_str(), 0700) != 0 || chmod(folder.gate().c_str(), 0755) != 0) {
    return FailErrno("cannot set the mode of {}", life_folder.native());
  }
  return folder.agent_socket();
}

}  // namespace bulkhead::sandbox
