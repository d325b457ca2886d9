#include "broker/sandbox/start_frame.h"

#include "agentlink/supervisor/words.h"
#include "broker/sandbox/environment.h"

namespace bulkhead::sandbox {

supervisor::Start StartFrame(const LifeSpec& spec, const Layout& layout) {
  const bool is_local = spec.agent.sandbox == topologies::SandboxKind::kLocal;
  return {.argv = supervisor::AsBytes(spec.agent.run),
          .env = EnvironmentOf(spec, layout),
          .workspace = layout.workspace,
          .working_folder = WorkingFolderOf(spec, layout),
          .socket = layout.socket,
          .seed = spec.seed ? std::optional(layout.seed.native()) : std::nullopt,
          .ports = spec.ports,
          .shared_loopback = is_local ? std::optional(true) : std::nullopt};
}

}  // namespace bulkhead::sandbox
