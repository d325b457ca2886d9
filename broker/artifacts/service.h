#pragma once

// Serves the operations of protocol/artifacts/calls.h. Everything here is used on the loop, and
// does its hashing and disk work off it.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "base/result.h"
#include "broker/artifacts/grants.h"
#include "broker/loop/loop.h"

namespace bulkhead::storage {
class BlobStore;
}  // namespace bulkhead::storage

namespace bulkhead::artifacts {

class SharedBlobs;
class Calls;

bool IsArtifactOp(std::string_view op);

class ArtifactService {
 public:
  // Opens or creates the blob store in `folder`.
  static Result<std::unique_ptr<ArtifactService>> Open(Loop& loop,
                                                       const std::filesystem::path& folder,
                                                       const Limits& limits);
  explicit ArtifactService(std::shared_ptr<SharedBlobs> depot) : depot_(std::move(depot)) {}
  ~ArtifactService();  // Syncs what has been acknowledged.

  // Every ref that a session refers to, those just passed to CallerGrants::Record included.
  using LiveRefs = std::function<Result<std::vector<std::string>>()>;

  // Deletes every other artifact, but for those being put. One collection runs at a time, and
  // `live` is called when this one's turn comes. Call it once the removal of references is on
  // disk. Neither function is called after destruction.
  void Collect(LiveRefs live, std::function<void(Result<void>)> done);

  const std::shared_ptr<storage::BlobStore>& blobs() const;

 private:
  friend class ArtifactConnection;

  std::shared_ptr<SharedBlobs> depot_;
};

// One connection's artifact calls, which are answered in order. Destroying it drops its unfinished
// uploads. No callback runs after that, or inside Handle, and any callback may destroy it.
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
  std::shared_ptr<Calls> calls_;
};

}  // namespace bulkhead::artifacts
