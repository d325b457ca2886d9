#include "broker/sandboxes/local/seccomp.h"

#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <sstream>
#include <tuple>
#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sandbox {
namespace {

// Left out on purpose: mounts, namespaces, modules, keyrings, bpf, perf, io_uring, userfaultfd,
// file handles, the kernel's log, and clone3, whose flags a filter cannot read.
constexpr const char* kGranted =
    // Files.
    "access cachestat chdir chmod close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 "
    "fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 getxattr ioctl lgetxattr link linkat "
    "listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat "
    "newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile "
    "setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate "
    "umask unlink unlinkat utime utimensat utimes vmsplice write writev "
    // Waiting.
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch inotify_init "
    "inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup "
    "io_submit poll ppoll pselect6 select "
    // Memory.
    "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2 "
    "mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free "
    "pkey_mprotect set_mempolicy "
    // Processes. A debugger reaches only those of its own sandbox.
    "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid "
    "geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getresgid getresuid "
    "getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set landlock_add_rule "
    "landlock_create_ruleset landlock_restrict_self personality pidfd_open prctl prlimit64 "
    "process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp "
    "set_robust_list set_tid_address setpgid setpriority setrlimit setsid vfork wait4 waitid "
    // Signals.
    "kill pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask "
    "rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack "
    "signalfd signalfd4 tgkill tkill "
    // Time and the machine.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer getrandom gettimeofday nanosleep "
    "setitimer sysinfo time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime times uname "
    // Sockets and IPC, all within the sandbox's namespaces.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open "
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop "
    "semtimedop shmat shmctl shmdt shmget";

constexpr const char* kNamingUsers =
    "chown fchown fchownat lchown setfsgid setfsuid setgid setgroups setregid setresgid setresuid "
    "setreuid setuid";

// What a 32-bit program calls in place of some of those.
constexpr const char* kGrantedTo32Bit =
    "_llseek _newselect arm_fadvise64_64 arm_sync_file_range breakpoint cacheflush "
    "clock_getres_time64 clock_gettime64 clock_nanosleep_time64 fadvise64_64 fcntl64 fstat64 "
    "fstatat64 fstatfs64 ftruncate64 futex_time64 get_thread_area getegid32 geteuid32 getgid32 "
    "getgroups32 getresgid32 getresuid32 getuid32 io_pgetevents_time64 lstat64 mmap2 "
    "mq_timedreceive_time64 mq_timedsend_time64 ppoll_time64 pselect6_time64 recv recvmmsg_time64 "
    "rt_sigtimedwait_time64 sched_rr_get_interval_time64 semtimedop_time64 send sendfile64 "
    "set_thread_area set_tls sigaction sigprocmask sigreturn stat64 statfs64 timer_gettime64 "
    "timer_settime64 timerfd_gettime64 timerfd_settime64 truncate64 ugetrlimit utimensat_time64 "
    "waitpid";
constexpr const char* kNamingUsersIn32Bit =
    "chown32 fchown32 lchown32 setfsgid32 setfsuid32 setgid32 setgroups32 setregid32 setresgid32 "
    "setresuid32 setreuid32 setuid32";

using Filter = std::unique_ptr<void, void (*)(void*)>;

struct Rule {
  uint32_t action;
  int call;
  std::vector<scmp_arg_cmp> conditions;
};

void AddCalls(std::vector<Rule>& rules, uint32_t action, const char* calls, bool is_native) {
  std::istringstream names(calls);
  for (std::string name; names >> name;) {
    // A negative number is a call that only another architecture has, which libseccomp translates.
    const int call = seccomp_syscall_resolve_name(name.c_str());
    if (is_native ? call >= 0 : call != __NR_SCMP_ERROR) rules.push_back({action, call});
  }
}

std::vector<Rule> Rules(bool for_root, bool is_native) {
  const uint32_t naming = for_root ? SCMP_ACT_ERRNO(0) : SCMP_ACT_ALLOW;
  std::vector<Rule> rules;
  AddCalls(rules, SCMP_ACT_ALLOW, kGranted, is_native);
  AddCalls(rules, naming, kNamingUsers, is_native);
  for (const int call : {SCMP_SYS(clone), SCMP_SYS(unshare)}) {
    rules.push_back({SCMP_ACT_ALLOW, call, {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, 0}}});
    rules.push_back(
        {SCMP_ACT_ERRNO(EPERM), call, {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}}});
  }
  if (!is_native) {
    AddCalls(rules, SCMP_ACT_ALLOW, kGrantedTo32Bit, is_native);
    AddCalls(rules, naming, kNamingUsersIn32Bit, is_native);
    // It makes no socket: socketcall has the family in memory, where a filter cannot read it.
    return rules;
  }
  // Not every family is confined by a network namespace: vsock, for one, is not.
  for (const scmp_datum_t family : {AF_UNIX, AF_INET, AF_INET6}) {
    rules.push_back({SCMP_ACT_ALLOW, SCMP_SYS(socket), {{0, SCMP_CMP_EQ, family}}});
  }
  for (const scmp_datum_t protocol : {NETLINK_ROUTE, NETLINK_SOCK_DIAG}) {
    rules.push_back({SCMP_ACT_ALLOW,
                     SCMP_SYS(socket),
                     {{0, SCMP_CMP_EQ, AF_NETLINK}, {2, SCMP_CMP_EQ, protocol}}});
  }
  // useradd and its kin give up on any other refusal.
  rules.push_back({SCMP_ACT_ERRNO(EPROTONOSUPPORT),
                   SCMP_SYS(socket),
                   {{0, SCMP_CMP_EQ, AF_NETLINK}, {2, SCMP_CMP_EQ, NETLINK_AUDIT}}});
  rules.push_back({SCMP_ACT_ALLOW, SCMP_SYS(socketpair), {{0, SCMP_CMP_EQ, AF_UNIX}}});
  return rules;
}

constexpr const char* kFilterFailure = "cannot build the seccomp filter";

Result<Filter> FilterFor(uint32_t architecture, bool for_root) {
  Filter filter(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)), seccomp_release);
  if (!filter) return SystemError(ENOMEM, kFilterFailure);
  const bool is_native = architecture == SCMP_ARCH_NATIVE;
  // A search tree in place of a list, which the kernel would walk for every call at each start.
  int status = seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2);
  if (status == 0 && !is_native) status = seccomp_arch_add(filter.get(), architecture);
  if (status == 0 && !is_native) status = seccomp_arch_remove(filter.get(), SCMP_ARCH_NATIVE);
  for (const Rule& rule : Rules(for_root, is_native)) {
    if (status != 0) break;
    status = seccomp_rule_add_array(filter.get(), rule.action, rule.call, rule.conditions.size(),
                                    rule.conditions.data());
  }
  if (status != 0) return SystemError(-status, kFilterFailure);
  return filter;
}

std::optional<uint32_t> ArchitectureOf32Bit() {
  if (seccomp_arch_native() == SCMP_ARCH_X86_64) return SCMP_ARCH_X86;
  if (seccomp_arch_native() == SCMP_ARCH_AARCH64) return SCMP_ARCH_ARM;
  return std::nullopt;
}

}  // namespace

Result<std::string> BuildSeccompFilter(bool for_root) {
  BH_ASSIGN(const Filter filter, FilterFor(SCMP_ARCH_NATIVE, for_root));
  if (const std::optional<uint32_t> architecture = ArchitectureOf32Bit()) {
    BH_ASSIGN(Filter other, FilterFor(*architecture, for_root));
    const int status = seccomp_merge(filter.get(), other.get());
    if (status != 0) return SystemError(-status, kFilterFailure);
    std::ignore = other.release();  // The merge has freed it.
  }
  const Fd file(memfd_create("seccomp", MFD_CLOEXEC));
  if (!file) return SystemError(errno, kFilterFailure);
  const int status = seccomp_export_bpf(filter.get(), file.get());
  if (status != 0) return SystemError(-status, kFilterFailure);
  lseek(file.get(), 0, SEEK_SET);
  return ReadAll(file.get(), kMiB);
}

}  // namespace bulkhead::sandbox
