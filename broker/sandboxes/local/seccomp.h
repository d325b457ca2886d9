#pragma once

// The system calls that a sandbox may make.

#include <string>

#include "base/result.h"

namespace bulkhead::sandbox {

// The compiled filter for bubblewrap's --seccomp. A system call that it does not grant fails with
// ENOSYS, so that programs fall back as they would on an older kernel.
//
// A sandbox has one user, so no call can name another. Package scripts and tar count on such calls
// when they run as root: with `for_root` they succeed and do nothing.
Result<std::string> BuildSeccompFilter(bool for_root);

}  // namespace bulkhead::sandbox
