#include "agentlink/cli/serve/scratch.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/remove.h"

namespace bulkhead::cli {

namespace fs = std::filesystem;

Result<Scratch> Scratch::Claim() {
  if (const char* const home = std::getenv("HOME"); home != nullptr && *home == '/') {
    Result<Scratch> scratch = ClaimIn(fs::path(home) / ".cache/agentlink");
    if (scratch) return scratch;
    Note(Format("serve: {}; using /tmp, which may be small", scratch.error().message));
  }
  return ClaimIn(Format("/tmp/agentlink-{}", getuid()));
}

Result<Scratch> Scratch::ClaimIn(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  struct stat status {};
  if (error) return SystemError(error.value(), "cannot make " + parent.native());
  if (lstat(parent.c_str(), &status) != 0 || status.st_uid != getuid()) {
    return Fail(Code::kFailed, "{} is another user's; set HOME to a folder of your own",
                parent.native());
  }
  for (int number = 0;; ++number) {
    fs::path root = parent / Format("serve-{}", number);
    if (mkdir(root.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return FailErrno("cannot make {}", root.native());
    }
    BH_ASSIGN(Fd lock, Open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      Scratch scratch(std::move(root), std::move(lock));
      scratch.Clear();
      return scratch;
    }
    if (errno != EWOULDBLOCK) return FailErrno("cannot lock {}", root.native());
  }
}

Result<fs::path> Scratch::MakeFolder(const wire::Message& message) const {
  fs::path folder = root_ / Format("{}.{}", message.id.ToString(), message.attempt);
  std::error_code error;
  // With its parents, since a command may have emptied the cache.
  fs::create_directories(folder / "in", error);
  if (!error) fs::create_directory(folder / "out", error);
  if (error) return SystemError(error.value(), "cannot make " + folder.native());
  return folder;
}

void Scratch::Clear() const {
  const Result<void> emptied =
      Reworded(EmptyFolder(root_), "serve: cannot empty " + root_.native());
  if (!emptied) Note(emptied.error().message);
}

}  // namespace bulkhead::cli
