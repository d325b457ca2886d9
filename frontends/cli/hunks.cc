#include "frontends/cli/hunks.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agentlink/cli/child.h"
#include "base/format.h"
#include "base/path.h"
#include "base/units.h"

namespace bulkhead::cli {
namespace {

Result<Fd> InMemory(std::string_view content) {
  Fd file(memfd_create("diff", MFD_CLOEXEC));
  if (!file) return FailErrno("cannot make a file for `diff`");
  BH_TRY(WriteAll(file.get(), content));
  return file;
}

}  // namespace

Result<std::string> Hunks(std::string_view before, std::string_view after) {
  BH_ASSIGN(const fs::path program, FindProgram("diff"));
  BH_ASSIGN(const Fd old_file, InMemory(before));
  BH_ASSIGN(const Fd new_file, InMemory(after));
  BH_ASSIGN(const Fd printed, InMemory(""));
  const auto path = [](const Fd& file) { return Format("/proc/{}/fd/{}", getpid(), file.get()); };
  BH_ASSIGN(const ChildCommand child,
            ChildCommand::Start({.program = program,
                                 .argv = {"diff", "-a", "-u", path(old_file), path(new_file)},
                                 .env = {{"LC_ALL", "C"}},
                                 .standard = {0, printed.get(), 2}}));
  const int status = child.Wait();
  if (!WIFEXITED(status) || WEXITSTATUS(status) > 1) return Error{Code::kFailed, "`diff` failed"};
  lseek(printed.get(), 0, SEEK_SET);
  BH_ASSIGN(const std::string text, ReadAll(printed.get(), kGiB));
  const size_t first = text.find("\n@@");
  return first == std::string::npos ? "" : text.substr(first + 1);
}

}  // namespace bulkhead::cli
