// `sandbox: bubblewrap`: the namespaces, mounts and seccomp filter that a sandbox is made of.

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "agentlink/python/archive.h"
#include "agentlink/supervisor/warden.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/path.h"
#include "broker/sandboxes/backend/etc.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/local/isolation.h"
#include "broker/sandboxes/local/plan_builder.h"
#include "broker/sandboxes/local/probe.h"
#include "broker/sandboxes/local/seccomp.h"
#include "protocol/control/external_calls.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::sandbox {
namespace {

using Chosen = PlanBuilder::Chosen;

constexpr const char* kWorkspace = "/workspace";
constexpr const char* kAgentlink = "/run/bulkhead/bin/agentlink";
constexpr const char* kPython = "/run/bulkhead/agentlink.zip";
constexpr const char* kGate = "/run/bulkhead/gate";
constexpr const char* kSeed = "/run/bulkhead/seed";

// What is found out once.
struct Host {
  Bwrap bwrap;
  std::string filter;
  std::string root_filter;
  std::vector<fs::path> etc;
};

const char* HomeOf(const LifeSpec& spec) { return spec.root.is_image ? kImageHome : kUserHome; }

void AddConfinement(PlanBuilder& plan, const Host& host, const LifeSpec& spec) {
  // Named one by one, since --unshare-all goes on without those that it cannot have.
  plan.Add(
      {"--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup"});
  const char* id = spec.agent.root ? "0" : kUserId;
  plan.Add({"--uid", id, "--gid", id, "--hostname", HostNameOf(spec.instance)});
  plan.Add({"--cap-drop", "ALL", "--new-session", "--seccomp",
            plan.Input(spec.agent.root ? host.root_filter : host.filter)});
  if (host.bwrap.has_disable_userns) plan.Add({"--disable-userns"});  // The filter does so too.
  if (spec.purpose != Purpose::kRelay) {
    plan.Add({"--unshare-net", "--info-fd", std::to_string(supervisor::kInfoFd), "--block-fd",
              std::to_string(supervisor::kBlockFd)});
  }
  // The parent is the warden, not the broker.
  plan.Add({"--as-pid-1", "--die-with-parent", "--chdir", "/"});
}

void AddHostSystem(PlanBuilder& plan, const Host& host, const std::string& instance,
                   const fs::path& home, bool is_writable) {
  const auto share = [&](const fs::path& folder) {
    plan.Share(folder);
    if (!IsWithin(home, folder)) return;
    plan.Add({"--tmpfs", home.native(), "--remount-ro", home.native()});
  };
  share("/usr");
  for (const fs::path top : {"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}) {
    std::error_code error;
    if (const fs::path target = fs::read_symlink(top, error); !error) {
      plan.Symlink(top, target, Chosen::kByUs);
    } else if (fs::exists(top, error)) {
      share(top);
    }
  }
  for (auto& [path, content] : MadeUpEtc(instance)) plan.File(path, std::move(content));
  for (const fs::path& path : host.etc) {
    // A copy takes a tenth of the time of a mount, and is the same while nothing can write to it.
    std::optional<std::string> copy = is_writable ? std::nullopt : ReadIfSmallAndPublic(path);
    copy ? plan.File(path, std::move(*copy)) : plan.Share(path);
  }
  plan.Symlink("/var/tmp", "/tmp", Chosen::kByUs);
}

void AddToImage(PlanBuilder& plan, const fs::path& image, const std::string& instance) {
  for (auto& [path, content] : EtcOverImage(instance, image)) plan.File(path, std::move(content));
  // For a login shell, whose profile sets PATH anew.
  if (HasFolder(image, "usr/local/bin")) {
    plan.Symlink("/usr/local/bin/agentlink", kAgentlink, Chosen::kByUs);
  }
}

void AddScratch(PlanBuilder& plan, const SandboxesOptions& options,
                const topologies::Resources& limits) {
  plan.Special("--proc", "/proc");
  plan.Special("--dev", "/dev");
  // No namespace hides the names of the user's keys.
  if (access("/proc/keys", F_OK) == 0) plan.Add({"--ro-bind", "/dev/null", "/proc/keys"});
  const auto bounded = [](uint64_t size, std::optional<uint64_t> limit) {
    return std::max(std::min(size, limit.value_or(size)), 4 * kKiB);  // 0 would be no bound.
  };
  plan.Tmpfs("/tmp", bounded(options.tmp_size, limits.disk));
  plan.Tmpfs("/dev/shm", bounded(options.shm_size, limits.memory));
}

Result<void> AddTools(PlanBuilder& plan, const imports::Tools& tools, const fs::path& home) {
  for (const std::string& path : tools.mounts) {
    BH_TRY(topologies::CheckToolPath(path, home));
    plan.Show(path, path, Chosen::kByUser);
  }
  for (const auto& [path, target] : tools.symlinks) plan.Symlink(path, target, Chosen::kByUser);
  for (const std::string& path : tools.masked) {
    if (access(path.c_str(), F_OK) == 0) plan.CoverWithEmptyFile(path);
  }
  return {};
}

Result<void> AddMounts(PlanBuilder& plan, std::vector<topologies::Mount> mounts) {
  std::ranges::sort(mounts, {}, &topologies::Mount::to);  // An outer one before those within it.
  for (const topologies::Mount& mount : mounts) {
    std::error_code error;
    const fs::path from = fs::canonical(mount.from, error);
    if (error) return SystemError(error.value(), "cannot mount " + mount.from.native());
    plan.Show(from, mount.to, Chosen::kByUser);
  }
  return {};
}

// git touches a pack whenever it stores an object that the pack has, and an overlay would copy the
// whole file for that. Where the pack is read-only, git writes the one object instead.
void ShareKeptPacks(PlanBuilder& plan, const fs::path& snapshot) {
  constexpr size_t kMostPacks = 64;
  const fs::path packs = ".git/objects/pack";
  if (!HasFolder(snapshot, packs)) return;
  size_t shared = 0;
  std::error_code error;
  for (const std::string& name : NamesIn(snapshot / packs)) {
    if (shared == kMostPacks) break;
    const fs::path pack = (snapshot / packs / name).replace_extension(".pack");
    if (fs::path(name).extension() != ".keep" || !is_regular_file(symlink_status(pack, error)))
      continue;
    plan.Show(pack, kWorkspace / packs / pack.filename(), Chosen::kByUser);
    ++shared;
  }
}

Result<void> AddFiles(PlanBuilder& plan, const Host& host, const SandboxesOptions& options,
                      const LifeSpec& spec, const Stacks& stacks) {
  if (stacks.root) plan.Keep(stacks.root->top, stacks.root->overlay, "/");
  if (spec.root.is_image) {
    AddToImage(plan, Layer{spec.layers / spec.root.layers.back()}.root(), spec.instance);
  } else {
    AddHostSystem(plan, host, spec.instance, options.home, stacks.root.has_value());
    // Setups take it for granted. Only in the first layer, where nothing else can have its name.
    if (spec.purpose == Purpose::kBake && spec.root.layers.empty()) plan.Add({"--dir", "/opt"});
  }
  AddScratch(plan, options, spec.agent.limits);
  plan.Keep(stacks.workspace.top, stacks.workspace.overlay, kWorkspace);
  if (spec.snapshot && stacks.given) ShareKeptPacks(plan, *stacks.given);
  plan.Keep(stacks.home.top, stacks.home.overlay, HomeOf(spec));
  plan.Show(options.agentlink, kAgentlink, Chosen::kByUs);
  if (spec.purpose == Purpose::kRelay) {
    plan.Show(options.agentlink.parent_path() / "bulkhead", external::kRelayProgram, Chosen::kByUs);
  }
  plan.File(kPython, std::string(agentlink::PythonArchive()));
  // The folder, since a mounted socket would go dead with the broker that listens on it.
  plan.Show(LifeFolder{spec.folder}.gate(), kGate, Chosen::kByUs);
  if (spec.seed) plan.Show(spec.seed->folder, kSeed, Chosen::kByUs);
  BH_TRY(AddTools(plan, spec.tools, options.home));
  BH_TRY(AddMounts(plan, spec.agent.mounts));
  // Last, since each is a tmpfs with no bound.
  plan.Add({"--remount-ro", "/dev"});
  if (!stacks.root) plan.Add({"--remount-ro", "/"});
  return {};
}

class Bubblewrap final : public Isolation {
 public:
  explicit Bubblewrap(SandboxesOptions options) : options_(std::move(options)) {}

  Layout LayoutOf(const LifeSpec& spec) const override {
    const char* user = spec.agent.root ? "root" : kUserName;
    // With that, pip installs in $HOME by itself where its Python is read-only.
    Layout layout{.workspace = kWorkspace,
                  .home = HomeOf(spec),
                  .socket = kGate / LifeFolder{spec.folder}.agent_socket().filename(),
                  .seed = kSeed,
                  .programs = fs::path(kAgentlink).parent_path(),
                  .python = kPython,
                  .env = {{"USER", user}, {"LOGNAME", user}, {"PIP_BREAK_SYSTEM_PACKAGES", "1"}}};
    // An image's own Node can be written to.
    if (!spec.root.is_image || !spec.tools.mounts.empty()) {
      layout.env["npm_config_prefix"] = layout.home / ".local";
    }
    return layout;
  }

  std::string Explain(const std::string& printed) const override {
    return ExplainRefusal(printed, Restrictions::OfThisHost());
  }

 private:
  // A failure is not remembered, so installing bubblewrap needs no new broker.
  Result<const Host*> Probe() {
    const std::scoped_lock lock(mutex_);
    if (!host_) {
      BH_ASSIGN(Bwrap bwrap, ProbeBwrap(options_.bwrap));
      BH_ASSIGN(std::string filter, BuildSeccompFilter(false));
      BH_ASSIGN(std::string root_filter, BuildSeccompFilter(true));
      host_ = Host{std::move(bwrap), std::move(filter), std::move(root_filter), SharedEtc()};
    }
    return &*host_;
  }

  Result<supervisor::WardenPlan> Prepare(const LifeSpec& spec) override {
    const bool is_root = geteuid() == 0;
    const supervisor::SandboxUser user = is_root
                                             ? supervisor::SandboxUser{options_.uid, options_.gid}
                                             : supervisor::SandboxUser{geteuid(), getegid()};
    if (is_root) BH_TRY(CheckSandboxUser(user.uid, user.gid));
    BH_ASSIGN(const Host* host, Probe());
    BH_ASSIGN(const Stacks stacks, PrepareStacks(spec, user.uid, user.gid));

    // Layers are staged, and the stage would hide any other source that lies beneath it.
    const bool is_layered = stacks.root || stacks.workspace.overlay || stacks.home.overlay;
    PlanBuilder builder(is_root || !host->bwrap.has_size || is_layered);
    AddConfinement(builder, *host, spec);
    BH_TRY(AddFiles(builder, *host, options_, spec, stacks));
    supervisor::WardenPlan plan = std::move(builder).Finish(
        host->bwrap.program, Volume{spec.volume}.lock(), {kAgentlink, "supervise", "serve"});
    if (is_root) plan.user = user;
    plan.opens_low_ports = spec.purpose != Purpose::kRelay;
    if (spec.purpose == Purpose::kBake) plan.parent = getpid();
    return plan;
  }

  const SandboxesOptions options_;
  std::mutex mutex_;
  std::optional<Host> host_;
};

}  // namespace

std::unique_ptr<Isolation> MakeBubblewrap(const SandboxesOptions& options) {
  return std::make_unique<Bubblewrap>(options);
}

}  // namespace bulkhead::sandbox
