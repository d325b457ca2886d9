#include "broker/sandbox/bubblewrap.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/format.h"
#include "broker/sandbox/etc.h"
#include "broker/sandbox/host_backend.h"
#include "broker/sandbox/probe.h"
#include "broker/sandbox/seccomp.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWorkspace = "/workspace";
constexpr const char* kOurs = "/run/bulkhead";
constexpr const char* kAgentlink = "/run/bulkhead/bin/agentlink";
constexpr const char* kGate = "/run/bulkhead/gate";
constexpr const char* kSeed = "/run/bulkhead/seed";

// Whether `path` is `folder` or lies in it.
bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path way = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !way.empty() && *way.begin() != "..";
}

// Collects bubblewrap's options, and what the warden must get ready for them.
class PlanBuilder {
 public:
  // With `stage`, the warden mounts everything first in a namespace of its own: for a user who
  // cannot reach the host's paths, or a bubblewrap that cannot bound a tmpfs.
  explicit PlanBuilder(bool stage) : stage_(stage) {}

  void Add(std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words) options_.append(word).push_back('\0');
  }

  // Returns the number of a descriptor that has `content`.
  std::string Input(std::string content) {
    plan_.inputs.push_back(std::move(content));
    return std::to_string(supervisor::kFirstInputFd + plan_.inputs.size() - 1);
  }

  void Bind(std::string_view option, const fs::path& from, const fs::path& to) {
    Add({option, stage_ ? Stage({.from = from}) : from.native(), to.native()});
  }

  void Tmpfs(std::string_view at, uint64_t size) {
    if (stage_) return Add({"--bind", Stage({.tmpfs_size = size}), at});
    Add({"--perms", "1777", "--size", std::to_string(size), "--tmpfs", at});
  }

  // The options go by descriptor, which keeps them out of the host's process list.
  supervisor::Plan Finish(const fs::path& bwrap) && {
    plan_.argv = {bwrap, "--args", Input(std::move(options_)), kAgentlink, "supervise", "serve"};
    return std::move(plan_);
  }

 private:
  std::string Stage(supervisor::Staged staged) {
    staged.at = Format("{}/{}", supervisor::kStage, plan_.staged.size());
    return plan_.staged.emplace_back(std::move(staged)).at;
  }

  bool stage_;
  std::string options_;
  supervisor::Plan plan_;
};

// What is found out once.
struct Host {
  Bwrap bwrap;
  std::string filter;
  std::vector<fs::path> etc;
};

void AddConfinement(PlanBuilder& plan, const Host& host, const std::string& instance) {
  // Named one by one, since --unshare-all goes on without those that it cannot have.
  plan.Add({"--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts",
            "--unshare-cgroup"});
  plan.Add({"--uid", kUserId, "--gid", kUserId, "--hostname", HostNameOf(instance)});
  plan.Add({"--cap-drop", "ALL", "--new-session", "--seccomp", plan.Input(host.filter)});
  if (host.bwrap.has_disable_userns) plan.Add({"--disable-userns"});  // The filter does so too.
  // The parent is the warden, not the broker.
  plan.Add({"--as-pid-1", "--die-with-parent", "--chdir", "/"});
}

void AddSystem(PlanBuilder& plan, const Host& host, const std::string& instance,
               const fs::path& home) {
  const auto share = [&](const fs::path& folder) {
    plan.Add({"--ro-bind", folder.native(), folder.native()});
    if (!IsWithin(home, folder)) return;
    plan.Add({"--tmpfs", home.native(), "--remount-ro", home.native()});
  };
  share("/usr");
  for (const fs::path top : {"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}) {
    std::error_code error;
    if (const fs::path target = fs::read_symlink(top, error); !error) {
      plan.Add({"--symlink", target.native(), top.native()});
    } else if (fs::exists(top, error)) {
      share(top);
    }
  }
  for (auto& [path, content] : MadeUpEtc(instance)) {
    plan.Add({"--perms", "0644", "--file", plan.Input(std::move(content)), path});
  }
  for (const fs::path& path : host.etc) plan.Add({"--ro-bind-try", path.native(), path.native()});
  plan.Add({"--proc", "/proc", "--dev", "/dev", "--dir", "/var", "--symlink", "/tmp", "/var/tmp"});
  // No namespace hides the names of the user's keys.
  if (access("/proc/keys", F_OK) == 0) plan.Add({"--ro-bind", "/dev/null", "/proc/keys"});
}

Result<void> AddMounts(PlanBuilder& plan, std::vector<topologies::Mount> mounts) {
  std::ranges::sort(mounts, {}, &topologies::Mount::to);  // An outer one before those within it.
  for (const topologies::Mount& mount : mounts) {
    std::error_code error;
    const fs::path from = fs::canonical(mount.from, error);
    if (error) return SystemError(error.value(), "cannot mount " + mount.from.native());
    plan.Bind("--ro-bind", from, mount.to);
  }
  return {};
}

class Bubblewrap final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  Layout LayoutOf(const LifeSpec& spec) const override {
    return {.workspace = kWorkspace,
            .home = kUserHome,
            .socket = kGate / LifeFolder{spec.folder}.agent_socket().filename(),
            .seed = kSeed,
            .programs = fs::path(kAgentlink).parent_path(),
            .env = {{"USER", kUserName}, {"LOGNAME", kUserName}}};
  }

  std::string Explain(const std::string& printed) const override {
    return ExplainRefusal(printed, Restrictions::OfThisHost());
  }

 private:
  // A failure is not remembered, so installing bubblewrap needs no new broker.
  Result<const Host*> Probe() {
    const std::scoped_lock lock(mutex_);
    if (!host_) {
      BH_ASSIGN(Bwrap bwrap, ProbeBwrap(options().bwrap));
      BH_ASSIGN(std::string filter, BuildSeccompFilter());
      host_ = Host{std::move(bwrap), std::move(filter), SharedEtc()};
    }
    return &*host_;
  }

  Result<supervisor::Plan> Prepare(const LifeSpec& spec) override {
    const bool is_root = geteuid() == 0;
    const supervisor::User user = is_root ? supervisor::User{options().uid, options().gid}
                                          : supervisor::User{geteuid(), getegid()};
    if (is_root) BH_TRY(CheckSandboxUser(user.uid, user.gid));
    BH_ASSIGN(const Host* host, Probe());
    const Volume volume{spec.volume};
    BH_TRY(PrepareVolume(volume, user.uid, user.gid));

    PlanBuilder builder(is_root || !host->bwrap.has_size);
    AddConfinement(builder, *host, spec.instance);
    AddSystem(builder, *host, spec.instance, options().home);
    builder.Tmpfs("/tmp", options().tmp_size);
    builder.Tmpfs("/dev/shm", options().shm_size);
    builder.Bind("--bind", volume.workspace(), kWorkspace);
    builder.Bind("--bind", volume.home(), kUserHome);
    builder.Bind("--ro-bind", options().agentlink, kAgentlink);
    // The folder, since a mounted socket would go dead with the broker that listens on it.
    builder.Bind("--ro-bind", LifeFolder{spec.folder}.gate(), kGate);
    if (spec.seed) builder.Bind("--ro-bind", spec.seed->folder, kSeed);
    BH_TRY(AddMounts(builder, spec.agent.mounts));
    // Last, since each is a tmpfs with no bound.
    builder.Add({"--remount-ro", "/dev", "--remount-ro", "/"});

    supervisor::Plan plan = std::move(builder).Finish(host->bwrap.program);
    if (is_root) plan.user = user;
    return plan;
  }

  std::mutex mutex_;
  std::optional<Host> host_;
};

Result<void> CheckSource(const fs::path& source, const fs::path& home) {
  std::error_code error;
  const fs::path from = fs::weakly_canonical(source, error);
  if (error) return SystemError(error.value(), "it cannot be reached");
  const fs::path state = fs::weakly_canonical(home, error);
  if (IsWithin(state, from) || IsWithin(from, state)) {
    return Fail(Code::kInvalid,
                "that would expose $BULKHEAD_HOME ({}); mount a folder that is apart from it",
                home.native());
  }
  return {};
}

Result<void> CheckTarget(const fs::path& to) {
  // An agent could leave a symlink on the way, and bubblewrap before 0.12 follows it to the host.
  for (const char* writable : {kWorkspace, kUserHome}) {
    if (!IsWithin(to, writable)) continue;
    return Fail(Code::kInvalid,
                "{} is the agent's to change; mount it elsewhere, such as /data, or use `files`",
                writable);
  }
  for (const char* needed : {kUserHome, kOurs, "/usr", "/etc", "/tmp", "/proc", "/dev"}) {
    if (!IsWithin(needed, to)) continue;
    return Fail(Code::kInvalid, "that would hide {}; mount it elsewhere, such as /data", needed);
  }
  for (const char* closed : {kOurs, "/proc", "/dev"}) {
    if (!IsWithin(to, closed)) continue;
    return Fail(Code::kInvalid, "{} is the sandbox's own; mount it elsewhere, such as /data",
                closed);
  }
  return {};
}

}  // namespace

std::unique_ptr<Backend> MakeBubblewrap(Loop& loop, const Options& options) {
  return std::make_unique<Bubblewrap>(loop, options);
}

Result<void> CheckBubblewrap(const topologies::Agent& agent, const fs::path& home) {
  for (const topologies::Mount& mount : agent.mounts) {
    Result<void> result = CheckSource(mount.from, home);
    if (result) result = CheckTarget(mount.to);
    if (result) continue;
    return Fail(Code::kInvalid, "{} cannot mount {} at {}: {}", agent.name, mount.from.native(),
                mount.to.native(), result.error().message);
  }
  return {};
}

}  // namespace bulkhead::sandbox
