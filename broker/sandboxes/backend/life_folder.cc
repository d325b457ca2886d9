#include "broker/sandboxes/backend/life_folder.h"

#include <sys/stat.h>

#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {

std::optional<Ending> LifeFolder::ReadEnding() const {
  const Result<std::string> packed = ReadFile(ending(), 64 * kKiB);
  const Result<Ending> read = packed ? wire::Decode<Ending>(*packed) : packed.error();
  return read ? std::optional(*read) : std::nullopt;
}

void LifeFolder::Tidy() const {
  std::error_code ignored;  // Reap reports what cannot be removed.
  for (const std::string& name : NamesIn(path)) {
    const fs::path entry = path / name;
    // A fetched volume may be too large to remove on the loop.
    if (entry != ending() && entry != limits() && entry != fetched()) (void)RemoveTree(entry);
  }
  fs::remove(path, ignored);  // If nothing is left in it.
}

Result<fs::path> PrepareAgentSocket(const fs::path& life_folder) {
  const LifeFolder folder{life_folder};
  BH_TRY(MakeFolders(folder.gate()));
  // The sandbox's user may enter the gate, which it gets by a mount. Nobody else can reach it.
  if (chmod(life_folder.c_str(), 0700) != 0 || chmod(folder.gate().c_str(), 0755) != 0) {
    return FailErrno("cannot set the mode of {}", life_folder.native());
  }
  return folder.agent_socket();
}

Result<void> WriteProcessId(const fs::path& file, const ProcessId& process) {
  return ReplaceFile(file, Format("{} {}\n", process.pid, process.birth), /*sync=*/false);
}

std::optional<ProcessId> ReadProcessId(const fs::path& file) {
  const Result<std::string> text = ReadFile(file, 64);
  ProcessId process;
  if (text && std::istringstream(*text) >> process.pid >> process.birth) return process;
  return std::nullopt;
}

}  // namespace bulkhead::sandbox
