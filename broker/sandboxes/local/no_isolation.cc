// `sandbox: local`: the agent runs on the host, with no isolation at all.

#include <unistd.h>

#include "agentlink/python/archive.h"
#include "base/format.h"
#include "base/path.h"
#include "broker/sandboxes/backend/etc.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/local/isolation.h"

namespace bulkhead::sandbox {
namespace {

fs::path GitConfigPath(const LifeSpec& spec) { return spec.folder / "gitconfig"; }

class NoIsolation final : public Isolation {
 public:
  explicit NoIsolation(SandboxesOptions options) : options_(std::move(options)) {}

  Layout LayoutOf(const LifeSpec& spec) const override {
    const Volume volume{spec.volume};
    return {.workspace = volume.workspace(),
            .home = volume.home(),
            .socket = LifeFolder{spec.folder}.agent_socket(),
            .seed = spec.seed ? spec.seed->folder : "",
            .programs = options_.agentlink.parent_path(),
            .python = spec.folder / "agentlink.zip",
            .env = {{"GIT_CONFIG_SYSTEM", GitConfigPath(spec)},
                    {"npm_config_prefix", volume.home() / ".local"}},
            .shares_loopback = true};
  }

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
    return supervisor::WardenPlan{.argv = {options_.agentlink, "supervise", "serve"}};
  }

  const SandboxesOptions options_;
};

}  // namespace

std::unique_ptr<Isolation> MakeNoIsolation(const SandboxesOptions& options) {
  return std::make_unique<NoIsolation>(options);
}

}  // namespace bulkhead::sandbox
