#pragma once

// What this host offers bubblewrap. These block.

#include <sys/types.h>

#include <string>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead::sandbox {

// Distributions backport options, so the program is asked for them and not for its version.
struct Bwrap {
  fs::path program;
  bool has_size = false;
  bool has_disable_userns = false;
};

// An empty `program` is looked for on PATH. The error says how to install it.
Result<Bwrap> ProbeBwrap(const fs::path& program);

// Whether a root broker can run sandboxes as this user.
Result<void> CheckSandboxUser(uid_t uid, gid_t gid);

// The usual reasons for a refused namespace.
struct Restrictions {
  static Restrictions OfThisHost();

  bool none_allowed = false;  // user.max_user_namespaces is 0.
  bool only_root = false;     // kernel.unprivileged_userns_clone is 0.
  bool apparmor = false;      // kernel.apparmor_restrict_unprivileged_userns is 1.
  bool container = false;
  fs::path agentlink;  // Which an AppArmor profile must name.
};

// Adds the cause and the fix to what a failed start printed, if that is about namespaces.
std::string ExplainRefusal(const std::string& printed, const Restrictions& restrictions);

}  // namespace bulkhead::sandbox
