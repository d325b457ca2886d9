#include "broker/sandboxes/local/launch.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/format.h"
#include "base/path.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "protocol/wire/codec.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::sandbox {
namespace {

// A warden that has started, and that does nothing until it is sent its plan on `socket`.
struct WaitingWarden {
  pid_t pid = 0;
  Fd socket;
};

Result<WaitingWarden> SpawnWarden(const fs::path& agentlink, const LifeFolder& folder,
                                  const std::vector<std::string>& cgroups) {
  BH_ASSIGN(const Fd listener, ListenUnix(folder.link_socket(), 0600));
  BH_ASSIGN(const Fd log, Open(folder.launch_log(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND));
  BH_ASSIGN(SocketPair sockets, MakeSocketPair());
  SpawnOptions options{.argv = {agentlink, "supervise", "guard"},
                       .fds = {sockets.theirs.get(), kDevNull, log.get(), listener.get()},
                       .blocked_signals = {SIGTERM, SIGHUP}};
  options.argv.insert(options.argv.end(), cgroups.begin(), cgroups.end());
  BH_ASSIGN(const pid_t pid, Spawn(options));
  return WaitingWarden{pid, std::move(sockets.ours)};
}

// The warden may enter its cgroups as a copy of itself, whose pid it then has.
Result<void> AwaitCgroups(WaitingWarden& warden, const LifeFolder& folder) {
  pid_t joined = 0;
  const bool has_joined =
      recv(warden.socket.get(), &joined, sizeof joined, MSG_WAITALL) == sizeof joined;
  if (!has_joined) kill(warden.pid, SIGKILL);
  if (!has_joined || joined != warden.pid) waitpid(warden.pid, nullptr, 0);
  warden.pid = joined;
  if (has_joined) return {};
  const Result<std::string> log = ReadFile(folder.launch_log(), 64 * kKiB);
  if (!log || log->empty()) return Error{Code::kFailed, "its warden ended at once"};
  return Error{Code::kFailed, Excerpt(log->substr(0, log->find('\n')), 1000)};
}

// Returns the warden's pidfd. A warden that cannot be put on record is killed.
Result<Fd> RecordWarden(pid_t pid, const LifeFolder& folder) {
  const std::optional<ProcessId> id = IdentifyProcess(pid);
  Fd process = id ? OpenProcess(*id) : Fd();
  const Result<void> recorded =
      process ? WriteProcessId(folder.warden(), *id)
              : FailErrno("cannot watch a sandbox's process (that needs Linux 5.3)");
  if (recorded) return process;
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
  return recorded.error();
}

}  // namespace

Result<Fd> LaunchSandbox(LifeSpec spec, const SandboxesOptions& options, Isolation& isolation,
                         cgroups::LifeLimits& limits, SeedDelivery& seed,
                         const std::stop_token& killed) {
  const LifeFolder folder{spec.folder};

  // 1. Check the mounts before anything is changed. The host's files may have moved since `up`.
  BH_TRY(topologies::CheckFit(spec.agent, options.home));

  // 2. Make the life's folder, in which the later steps note what they have made.
  BH_TRY(PrepareAgentSocket(spec.folder));

  // 3. Work out which of the agent's `files` the volume lacks. The plan has to mount them.
  BH_ASSIGN(seed, PrepareSeed(spec));
  spec.seed = seed.seed;
  // That may have taken so long that the life has ended, and its volume is removed or in use again.
  if (killed.stop_requested()) return Fail(Code::kCancelled, "it was stopped while it started");

  // 4. Prepare the volume and its layers, and plan the namespaces, mounts and seccomp filter.
  BH_ASSIGN(supervisor::WardenPlan plan, isolation.Prepare(spec));

  // 5. Make the cgroups. This measures the prepared volume, and refuses one that is over its limit.
  BH_ASSIGN(const cgroups::ProcessLimits inherited, limits.MakeCgroups(spec.agent));
  // The supervisor sets this one, since only a limit that is set inside counts this sandbox alone.
  if (inherited.own_processes) plan.argv.push_back(std::to_string(*inherited.own_processes));

  // 6. Start the warden, from which all else in the sandbox descends. It enters the cgroups while
  //    it has no children, so nothing is ever outside them.
  BH_ASSIGN(WaitingWarden warden, SpawnWarden(options.agentlink, folder, inherited.cgroups));
  if (!inherited.cgroups.empty()) BH_TRY(AwaitCgroups(warden, folder));

  // 7. Put the warden on record while it still waits, so that no crash of the broker can leave a
  //    sandbox that the next broker cannot find.
  BH_ASSIGN(Fd process, RecordWarden(warden.pid, folder));

  // 8. Lower the warden's resource limits and priority, which only later children inherit.
  inherited.ApplyTo(warden.pid);

  // 9. Send the plan, at which the warden builds the sandbox and starts the supervisor in it. If
  //    this falls short the warden exits, and its log says why. The agent is started over the link.
  const std::string packed = wire::Encode(plan);
  send(warden.socket.get(), packed.data(), packed.size(), MSG_NOSIGNAL);
  return process;
}

}  // namespace bulkhead::sandbox
