#pragma once

// Finds a program on a PATH, and starts it.

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead {

inline constexpr int kDevNull = -1;  // Stands for /dev/null in SpawnOptions::fds.

struct SpawnOptions {
  fs::path program;  // By default, argv[0]. PATH is not searched.
  std::vector<std::string> argv;
  std::vector<std::string> env;  // The whole environment, as NAME=VALUE.
  // The program's only descriptors, renumbered from 0. If none is listed, it inherits all of this
  // process's that stay open across exec.
  std::vector<int> fds;
  fs::path folder;  // By default, this process's working folder.
  std::vector<int> blocked_signals;
};

// Starts a program in a session of its own, with every signal at its default action. It is safe in
// a process with threads. The caller must reap the child.
Result<pid_t> Spawn(const SpawnOptions& options);

// The form in which exec takes words. The pointers lead into `strings`.
std::vector<char*> NullTerminated(const std::vector<std::string>& strings);

// Whether `path` leads to a regular file that this user may run.
bool IsProgram(const fs::path& path);

// This process's PATH, or `fallback` if it has none.
std::string SearchPath(std::string_view fallback = "/usr/local/bin:/usr/bin:/bin");

// A shell searches the relative and empty entries of a PATH. The broker must not, since what they
// lead to depends on the working folder.
enum class RelativeFolders { kSkip, kSearch };

// The first program called `name` in the folders of `search_path`, or an empty path.
fs::path FindOnPath(std::string_view name, std::string_view search_path = SearchPath(),
                    RelativeFolders relative = RelativeFolders::kSkip);

}  // namespace bulkhead
