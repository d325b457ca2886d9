#pragma once

// Gives the test program a mount namespace, in which it can mount a small disk.

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::storage {

inline Result<void> EnterMountNamespace() {
  const auto write = [](const char* path, std::string_view text) -> Result<void> {
    BH_ASSIGN(const Fd file, Open(path, O_WRONLY));
    return WriteAll(file.get(), text);
  };
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return FailErrno("cannot make a user namespace");
  BH_TRY(write("/proc/self/setgroups", "deny"));
  BH_TRY(write("/proc/self/uid_map", Format("{0} {0} 1", user)));
  return write("/proc/self/gid_map", Format("{0} {0} 1", group));
}

// Before any test runs, since a process with threads cannot enter a user namespace.
inline const Result<void> kInOwnNamespace = EnterMountNamespace();

}  // namespace bulkhead::storage
