#pragma once

#include <string>

#include "base/result.h"

namespace bulkhead::sandbox {

// The compiled filter for bubblewrap's --seccomp. A system call that it does not grant fails with
// ENOSYS, so that programs fall back as they would on an older kernel.
Result<std::string> BuildSeccompFilter();

}  // namespace bulkhead::sandbox
