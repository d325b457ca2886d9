#include "topologies/sandbox_fit.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"

namespace bulkhead::topologies {
namespace {

Error Disturbs(const fs::path& to, const char* own) {
  return Fail(Code::kInvalid, "{} would disturb the sandbox's own {}; use a path such as /data",
              Excerpt(to.native()), own);
}

Result<void> CheckAnyTarget(const fs::path& to) {
  for (const char* closed : {"/proc", "/dev", "/run/bulkhead"}) {
    if (IsWithin(to, closed) || IsWithin(closed, to)) return Disturbs(to, closed);
  }
  for (const char* needed : {"/workspace", "/home/agent", "/usr", "/etc", "/tmp"}) {
    if (IsWithin(needed, to)) return Disturbs(to, needed);
  }
  return {};
}

Result<void> CheckMountSource(const fs::path& source, const fs::path& state) {
  std::error_code error;
  const fs::path from = fs::weakly_canonical(source, error);
  if (error) return SystemError(error.value(), "it cannot be reached");
  if (state.empty()) return {};
  const fs::path hidden = fs::weakly_canonical(fs::absolute(state, error), error);
  if (!IsWithin(hidden, from) && !IsWithin(from, hidden)) return {};
  return Fail(Code::kInvalid,
              "that would expose $BULKHEAD_HOME ({}); mount a folder that is apart from it",
              state.native());
}

Result<void> CheckUnconfined(const Agent& agent) {
  const auto refuse = [&](const char* key, const char* instead) {
    return Fail(
        Code::kInvalid,
        "{} has `{}`, which `sandbox: local` cannot give it; use `sandbox: bubblewrap`, or {}",
        agent.name, key, instead);
  };
  const auto is_host = [](const Base& base) { return base.kind == Base::Kind::kHost; };
  if (!agent.mounts.empty()) return refuse("mounts", "copy them in with `files`");
  if (agent.workspace) return refuse("workspace", "copy it in with `files`");
  if (!std::ranges::all_of(agent.bases, is_host)) return refuse("template", "`template: host`");
  if (agent.root) return refuse("user: root", "leave that out");
  return {};
}

}  // namespace

Result<void> CheckFit(const Agent& agent, const fs::path& state) {
  if (agent.sandbox == SandboxKind::kLocal) return CheckUnconfined(agent);
  for (const Mount& mount : agent.mounts) {
    Result<void> result = CheckMountSource(mount.from, state);
    if (result) result = CheckMountTarget(mount.to);
    if (result) continue;
    return Fail(Code::kInvalid, "{} cannot mount {} at {}: {}", agent.name, mount.from.native(),
                mount.to.native(), result.error().message);
  }
  return {};
}

Result<void> CheckToolPath(const fs::path& path, const fs::path& state) {
  Result<void> result = CheckMountSource(path, state);
  if (result) result = CheckAnyTarget(path);
  if (result) return {};
  return Fail(Code::kInvalid, "`tools` has {}: {}", path.native(), result.error().message);
}

Result<void> CheckMountTarget(const fs::path& to) {
  for (const char* writable : {"/workspace", "/home/agent"}) {
    if (IsWithin(to, writable)) return Disturbs(to, writable);
  }
  return CheckAnyTarget(to);
}

}  // namespace bulkhead::topologies
