#pragma once

// Boots a microVM: from the initramfs that providers/vm_image.py packs, to a system that an agent
// can use.

#include <sys/types.h>

#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::guest {

inline constexpr uid_t kAgentId = 1000;

bool IsInitramfs();

// Loads /modules, and changes root to an overlay of the template (the first disk), the files in
// /added, and what the agent writes (the second disk).
Result<void> Boot(std::string_view hostname);

// Opens a device, and waits for it, since a driver makes its device a moment after it is loaded.
Result<Fd> AwaitDevice(const char* path, int flags);

Result<void> SetKernelValue(const char* path, std::string_view value);

}  // namespace bulkhead::guest
