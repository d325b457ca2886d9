#include "broker/sandboxes/link/start_frame.h"

#include "broker/sandboxes/backend/environment.h"
#include "protocol/link/words.h"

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
