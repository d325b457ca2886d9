#include "broker/sandboxes/local/local.h"

#include <unistd.h>

#include "agentlink/python/archive.h"
#include "base/format.h"
#include "broker/sandboxes/backend/etc.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/local/host_backend.h"

namespace bulkhead::sandbox {
namespace {

std::filesystem::path GitConfigPath(const LifeSpec& spec) { return spec.folder / "gitconfig"; }

class Local final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  Layout LayoutOf(const LifeSpec& spec) const override {
    const Volume volume{spec.volume};
    return {.workspace = volume.workspace(),
            .home = volume.home(),
            .socket = LifeFolder{spec.folder}.agent_socket(),
            .seed = spec.seed ? spec.seed->folder : "",
            .programs = options().agentlink.parent_path(),
            .python = spec.folder / "agentlink.zip",
            .env = {{"GIT_CONFIG_SYSTEM", GitConfigPath(spec)},
                    {"npm_config_prefix", volume.home() / ".local"}}};
  }

  std::string Explain(const std::string& printed) const override { return printed; }

 private:
  Result<supervisor::WardenPlan> Prepare(const LifeSpec& spec) override {
    BH_ASSIGN(const Stacks stacks, PrepareStacks(spec, geteuid(), getegid()));
    std::error_code error;
    if (stacks.workspace.overlay || exists(Volume{spec.volume}.base().home(), error)) {
      return Fail(Code::kUnsupported,
                  "its workspace is a copy-on-write copy, which `sandbox: local` cannot enter; use "
                  "`sandbox: bubblewrap`, or start a new session");
    }
    BH_TRY(ReplaceFile(GitConfigPath(spec), GitIdentity(spec.instance), false));
    BH_TRY(ReplaceFile(LayoutOf(spec).python, agentlink::PythonArchive(), false));
    return supervisor::WardenPlan{.argv = {options().agentlink, "supervise", "serve"}};
  }
};

}  // namespace

std::unique_ptr<Backend> MakeLocal(Loop& loop, const SandboxesOptions& options) {
  return std::make_unique<Local>(loop, options);
}

}  // namespace bulkhead::sandbox
