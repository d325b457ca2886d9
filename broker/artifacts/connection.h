#pragma once

// Serves one connection's calls of protocol/artifacts/calls.h: put, put_abort, get and verify.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "broker/artifacts/grants.h"

namespace bulkhead::artifacts {

class ArtifactService;
struct WaitingArtifactCalls;

bool IsArtifactOp(std::string_view op);

// The calls are answered in order. Destroying it drops its unfinished uploads. No callback runs
// after that, or inside Handle, and any callback may destroy it.
class ArtifactConnection {
 public:
  // Takes the whole answer. `ok` is for leaving out the answer to a quiet call.
  using Respond = std::function<void(std::string frame, bool ok)>;

  // `on_ready` is called when busy() stops being true.
  ArtifactConnection(ArtifactService& service, std::function<void()> on_ready);
  ArtifactConnection(const ArtifactConnection&) = delete;
  ArtifactConnection& operator=(const ArtifactConnection&) = delete;
  ~ArtifactConnection();

  // `op` and `id` are the frame's, and IsArtifactOp(op). The frame need not outlast the call.
  void Handle(std::string_view op, std::optional<uint64_t> id, std::string_view frame,
              std::shared_ptr<CallerGrants> grants, Respond respond);

  // While this is true, read nothing more from the connection. An answer holds up to 1 MiB, so
  // stop as well while the peer is not reading its answers.
  bool busy() const;

 private:
  std::shared_ptr<WaitingArtifactCalls> waiting_;  // Shared with the coroutine that serves them.
};

}  // namespace bulkhead::artifacts
