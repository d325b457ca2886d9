#include "frontends/cli/out_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

namespace fs = std::filesystem;

// The number goes before every extension, as in src.1.tar.gz.
std::string Numbered(const std::string& name, int number) {
  if (number == 0) return name;
  const std::string mark = Format(".{}", number);
  std::string numbered(FirstBytes(name, NAME_MAX - mark.size()));
  return numbered.insert(std::min(numbered.find('.', 1), numbered.size()), mark);
}

// Like rename(2), but fails with EEXIST.
int RenameIfFree(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL) return -1;
  // Some network file systems lack that flag.
  if (struct stat status{}; lstat(to.c_str(), &status) != 0)
    return rename(from.c_str(), to.c_str());
  errno = EEXIST;
  return -1;
}

}  // namespace

Result<void> PrepareOutFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::system_category());
  if (!error) return {};
  return Fail(Code::kInvalid, "cannot use {} for --out: {}", folder.native(), error.message());
}

Result<fs::path> SaveWithoutReplacing(agentlink::Channel& channel,
                                      const wire::Attachment& attachment, const fs::path& folder,
                                      const artifact::GetOptions& options) {
  std::string staging = folder / ".bulkhead-XXXXXX";
  if (mkdtemp(staging.data()) == nullptr) return FailErrno("cannot write in {}", folder.native());
  const Result<void> fetched = artifact::GetInto(channel, attachment, staging, options);
  Result<fs::path> saved =
      fetched ? MoveToFreeName(fs::path(staging) / attachment.name, folder) : fetched.error();
  std::error_code ignored;
  fs::remove_all(staging, ignored);
  return saved;
}

Result<fs::path> MoveToFreeName(const fs::path& from, const fs::path& folder) {
  for (int number = 0;; ++number) {
    fs::path to = folder / Numbered(from.filename(), number);
    if (RenameIfFree(from, to) == 0) return to;
    if (errno != EEXIST) return FailErrno("cannot write {}", to.native());
  }
}

}  // namespace bulkhead::cli
