#include "broker/sandboxes/local/probe.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::sandbox {
namespace {

constexpr int kHelpTimeoutMs = 10'000;
constexpr const char* kInstall =
    "install bubblewrap 0.6 or later (apt install bubblewrap, or dnf install bubblewrap)";

Result<std::string> AskForHelp(const fs::path& program) {
  const Fd help(memfd_create("help", MFD_CLOEXEC));
  if (!help) return FailErrno("cannot make a file in memory");
  BH_ASSIGN(const pid_t pid,
            Spawn({.argv = {program, "--help"}, .fds = {kDevNull, help.get(), help.get()}}));
  const Result<Fd> process = WatchProcess(pid);
  pollfd ended{process ? process->get() : -1, POLLIN, 0};
  while (poll(&ended, 1, kHelpTimeoutMs) < 0 && errno == EINTR) continue;
  kill(-pid, SIGKILL);
  WaitForChild(pid);
  lseek(help.get(), 0, SEEK_SET);
  return ReadAll(help.get(), kMiB);
}

bool SettingIs(const char* name, std::string_view value) {
  const Result<std::string> setting = ReadFile(fs::path("/proc/sys") / name, 64);
  return setting && *setting == Format("{}\n", value);
}

bool IsMapped(uid_t uid) {
  const Result<std::string> map = ReadFile("/proc/self/uid_map", 64 * kKiB);
  if (!map) return true;  // There are no user namespaces, as bubblewrap will say.
  std::istringstream ranges(*map);
  for (uint64_t first = 0, outside = 0, count = 0; ranges >> first >> outside >> count;) {
    if (uid >= first && uid < first + count) return true;
  }
  return false;
}

bool IsAboutNamespaces(const std::string& printed) {
  // Where AppArmor or a container allows the namespace but denies its use, a later step fails.
  constexpr auto kSigns =
      std::to_array<const char*>({"namespace", "uid map", "gid map", "setgroups", "RTM_NEW",
                                  "make / slave", "mount proc", "mount tmpfs", "pivot_root"});
  return std::ranges::any_of(
      kSigns, [&](const char* sign) { return printed.find(sign) != std::string::npos; });
}

std::string FixFor(const Restrictions& restrictions) {
  if (restrictions.none_allowed) {
    return "user.max_user_namespaces is 0; raise it with "
           "`sudo sysctl -w user.max_user_namespaces=15000`";
  }
  if (restrictions.only_root) {
    return "kernel.unprivileged_userns_clone is 0; allow them with "
           "`sudo sysctl -w kernel.unprivileged_userns_clone=1`";
  }
  if (restrictions.container) {
    return "this is a container; start it with `--privileged`, or as an ordinary user with "
           "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
           "--security-opt systempaths=unconfined`";
  }
  if (restrictions.apparmor) {
    // Bubblewrap inherits it. Ubuntu's profile for bubblewrap would not cover the warden, and
    // changes every other use of it, such as Flatpak's.
    return Format(
        "AppArmor restricts them (kernel.apparmor_restrict_unprivileged_userns is 1); allow them "
        "to `agentlink` with `echo 'abi <abi/4.0>, profile agentlink \"{}\" flags=(unconfined) "
        "{{ userns, }}' | sudo tee /etc/apparmor.d/agentlink && sudo apparmor_parser -r "
        "/etc/apparmor.d/agentlink`",
        restrictions.agentlink.native());
  }
  return "the limits in /proc/sys/user (such as user.max_user_namespaces) are used up, or the "
         "broker itself runs in a sandbox or chroot; raise them with sysctl, or run it outside";
}

}  // namespace

Result<Bwrap> ProbeBwrap(const fs::path& program) {
  std::error_code error;
  Bwrap bwrap{fs::canonical(program.empty() ? FindOnPath("bwrap") : program, error)};
  if (error) {
    return Fail(Code::kNotFound, "bwrap is not on the broker's PATH, so nothing was run; {}",
                kInstall);
  }
  BH_ASSIGN(const std::string help, AskForHelp(bwrap.program));
  const auto has = [&](const char* option) {
    return help.find(Format(" {} ", option)) != std::string::npos;
  };
  for (const char* option : {"--args", "--as-pid-1", "--perms", "--seccomp"}) {
    if (has(option)) continue;
    return Fail(Code::kUnsupported, "{} has no {} (its --help printed \"{}\"); {}",
                bwrap.program.native(), option, Excerpt(help), kInstall);
  }
  const bool is_setuid =
      (fs::status(bwrap.program, error).permissions() & fs::perms::set_uid) != fs::perms::none;
  bwrap.has_size = has("--size") && !is_setuid;  // Such a one lists the option, and refuses it.
  bwrap.has_disable_userns = has("--disable-userns");
  return bwrap;
}

Result<void> CheckSandboxUser(uid_t uid, gid_t gid) {
  if (uid == 0 || gid == 0) {
    return Fail(Code::kInvalid, "a sandbox never runs as root; choose another sandbox_uid");
  }
  if (IsMapped(uid)) return {};
  const std::string problem = Format(
      "the broker is root in a user namespace that has no user {} for sandboxes to run as; set "
      "sandbox_uid in the config file to one that it maps, or run the broker as an ordinary user",
      uid);
  const Restrictions restrictions = Restrictions::OfThisHost();
  return Error{Code::kDenied,
               restrictions.none_allowed ? ExplainRefusal(problem, restrictions) : problem};
}

Restrictions Restrictions::OfThisHost() {
  std::error_code ignored;
  return {.none_allowed = SettingIs("user/max_user_namespaces", "0"),
          .only_root = SettingIs("kernel/unprivileged_userns_clone", "0"),
          .apparmor = SettingIs("kernel/apparmor_restrict_unprivileged_userns", "1"),
          .container = access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0,
          .agentlink = fs::read_symlink("/proc/self/exe", ignored).replace_filename("agentlink")};
}

std::string ExplainRefusal(const std::string& printed, const Restrictions& restrictions) {
  // With no processes or memory left, making a namespace fails too.
  const auto says = [&](int number) { return printed.ends_with(std::strerror(number)); };
  if (!IsAboutNamespaces(printed) || says(EAGAIN) || says(ENOMEM)) return printed;
  return Format(
      "user namespaces are refused here, so nothing was run: {}. `sandbox: local` runs an agent "
      "with no isolation at all. ({})",
      FixFor(restrictions), printed);
}

}  // namespace bulkhead::sandbox
