#include "agentlink/guest/boot.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "base/format.h"

namespace bulkhead::guest {
namespace {

Result<void> Mount(const char* type, const char* source, const char* target, unsigned long flags,
                   const char* options = "") {
  mkdir(target, 0755);
  if (mount(source, target, type, flags, options) == 0) return {};
  return FailErrno("the guest's kernel cannot mount {} on {}", type, target);
}

// The modules are numbered so that each comes after those that it needs.
Result<void> LoadModules() {
  for (int number = 0;; ++number) {
    const std::string path = Format("/modules/{}", number);
    const Result<Fd> file = Open(path, O_RDONLY);
    if (!file) return {};
    if (syscall(SYS_finit_module, file->get(), "", 0) != 0 && errno != EEXIST) {
      return FailErrno("the guest's kernel refused a module; are both of the same version?");
    }
    unlink(path.c_str());
  }
}

Result<void> ChangeRoot() {
  BH_TRY(AwaitDevice("/dev/vda", O_RDONLY));
  BH_TRY(AwaitDevice("/dev/vdb", O_RDONLY));
  BH_TRY(Mount("squashfs", "/dev/vda", "/template", MS_RDONLY));
  BH_TRY(Mount("ext4", "/dev/vdb", "/disk", MS_NOATIME, "noinit_itable"));
  if (mkdir("/disk/top", 0755) != 0 || mkdir("/disk/work", 0755) != 0 ||
      chown("/disk/top", kAgentId, kAgentId) != 0) {
    return FailErrno("cannot write to the guest's disk");
  }
  BH_TRY(Mount("overlay", "overlay", "/new", MS_NOSUID | MS_NODEV,
               "lowerdir=/added:/template,upperdir=/disk/top,workdir=/disk/work"));
  if (chdir("/new") != 0 || mount(".", "/", nullptr, MS_MOVE, nullptr) != 0 || chroot(".") != 0 ||
      chdir("/") != 0) {
    return FailErrno("cannot change root");
  }
  return {};
}

Result<void> MountKernelFolders() {
  constexpr unsigned long kPlain = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  BH_TRY(Mount("proc", "proc", "/proc", kPlain));
  BH_TRY(Mount("sysfs", "sysfs", "/sys", kPlain | MS_RDONLY));
  BH_TRY(Mount("devtmpfs", "dev", "/dev", MS_NOSUID));
  BH_TRY(Mount("devpts", "devpts", "/dev/pts", MS_NOSUID, "ptmxmode=0666"));
  BH_TRY(Mount("tmpfs", "shm", "/dev/shm", MS_NOSUID | MS_NODEV));
  for (const auto& [link, target] : {std::pair("/dev/fd", "/proc/self/fd"),
                                     {"/dev/stdin", "fd/0"},
                                     {"/dev/stdout", "fd/1"},
                                     {"/dev/stderr", "fd/2"}}) {
    if (symlink(target, link) != 0) return FailErrno("cannot create {}", link);
  }
  return {};
}

Result<void> RaiseLoopback() {
  const Fd any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", 3);
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  if (ioctl(any.get(), SIOCSIFFLAGS, &request) != 0) return FailErrno("cannot raise the loopback");
  return SetKernelValue("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

}  // namespace

bool IsInitramfs() { return access("/added/run/bulkhead", F_OK) == 0; }

Result<void> Boot(std::string_view hostname) {
  BH_TRY(Mount("devtmpfs", "dev", "/dev", MS_NOSUID));
  BH_TRY(LoadModules());
  BH_TRY(ChangeRoot());
  BH_TRY(MountKernelFolders());
  if (sethostname(hostname.data(), hostname.size()) != 0) return FailErrno("cannot name the host");
  // A user namespace would give the agent capabilities. A kernel may have none to limit.
  (void)SetKernelValue("/proc/sys/user/max_user_namespaces", "0");
  return RaiseLoopback();
}

Result<Fd> AwaitDevice(const char* path, int flags) {
  for (int tries = 0; tries < 3000; ++tries) {
    if (Result<Fd> device = Open(path, flags)) return device;
    usleep(10'000);
  }
  return Fail(Code::kNotFound, "the guest has no {}; its kernel needs virtio drivers", path);
}

Result<void> SetKernelValue(const char* path, std::string_view value) {
  BH_ASSIGN(const Fd file, Open(path, O_WRONLY));
  return WriteAll(file.get(), value);
}

}  // namespace bulkhead::guest
