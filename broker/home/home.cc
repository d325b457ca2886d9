#include "broker/home/home.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/format.h"

namespace bulkhead {
namespace {

fs::path PathFromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Error Unusable(const fs::path& root, const std::string& why) {
  return Fail(Code::kFailed,
              "cannot keep state in {}: {}; set BULKHEAD_HOME to a folder of your own",
              root.native(), why);
}

}  // namespace

Result<fs::path> Home::Locate() {
  if (fs::path named = PathFromEnvironment("BULKHEAD_HOME"); !named.empty()) return named;
  // The XDG specification has a relative path ignored.
  if (const fs::path state = PathFromEnvironment("XDG_STATE_HOME"); state.is_absolute()) {
    return state / "bulkhead";
  }
  if (const fs::path home = PathFromEnvironment("HOME"); !home.empty()) {
    return home / ".local/state/bulkhead";
  }
  return Fail(Code::kInvalid, "there is no folder for Bulkhead's state; set BULKHEAD_HOME or HOME");
}

Result<Home> Home::Open() {
  BH_ASSIGN(const fs::path named, Locate());
  std::error_code error;
  fs::create_directories(named, error);
  if (error) return Unusable(named, error.message());
  const fs::path root = fs::canonical(named, error);
  if (error) return Unusable(named, error.message());

  struct stat status {};
  if (stat(root.c_str(), &status) != 0) return FailErrno("cannot read {}", root.native());
  if (status.st_uid != geteuid()) {
    return Unusable(root, Format("it belongs to user {}", status.st_uid));
  }
  // Making a folder such as /tmp private would lock everyone else out of it.
  if ((status.st_mode & S_ISVTX) != 0) return Unusable(root, "it is shared between users");
  if ((status.st_mode & ACCESSPERMS) != S_IRWXU && chmod(root.c_str(), S_IRWXU) != 0) {
    return FailErrno("cannot make {} private", root.native());
  }
  return Home(root);
}

}  // namespace bulkhead
