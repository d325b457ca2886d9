#pragma once

// What all connections' artifact calls share: the blob store, the threads that hash and copy for
// it, and the room that unfinished uploads take. It is used on the loop.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/result.h"
#include "broker/artifacts/grants.h"
#include "broker/loop/loop.h"
#include "storage/blobs/store.h"

namespace bulkhead::artifacts {

// For the operator, who may be the only one able to mend a disk.
void LogStorageError(const Error& error);

class ArtifactService {
 public:
  // Opens or creates the blob store in `folder`.
  static Result<std::unique_ptr<ArtifactService>> Open(Loop& loop, const fs::path& folder,
                                                       const Limits& limits);
  ArtifactService(Loop& loop, std::shared_ptr<storage::BlobStore> blobs, const Limits& limits);
  ~ArtifactService();  // Syncs what has been acknowledged.

  Loop& loop() const { return loop_; }
  const std::shared_ptr<storage::BlobStore>& blobs() const { return blobs_; }
  const Limits& limits() const { return limits_; }
  // For coroutines that must finish after their connection has closed.
  TaskGroup& tasks() { return tasks_; }

  // Every ref that a session refers to, those just passed to CallerGrants::Record included.
  using LiveRefs = std::function<Result<std::vector<std::string>>()>;

  // Deletes every other artifact, but for those being put. One collection runs at a time, and
  // `live` is called when this one's turn comes. Call it once the removal of references is on disk.
  Promise<Result<void>> Collect(LiveRefs live);

  // Runs `work` off the loop, in turn with the other connections' and never on every thread.
  template <class Work>
  auto Offload(Work work) {
    return transfers_.Offload([work = std::move(work)] {
      const artifact::BulkWork bulk;
      return work();
    });
  }

  // Raises what one unfinished upload counts toward its session's limit from `held` to `wanted`.
  Result<void> Reserve(CallerGrants& grants, uint64_t& held, uint64_t wanted);
  void Release(const std::string& session, uint64_t& held);

  // A tree that is put is most likely a new version of one that was lately put or fetched.
  void NoteTree(const std::string& session, const artifact::Digest& tree);
  std::vector<artifact::Digest> RecentTrees(CallerGrants& grants) const;

  // For an artifact that was acknowledged before it was on disk.
  void SyncSoon(const storage::StoredArtifact& artifact);

 private:
  struct UnsyncedArtifacts {
    std::vector<storage::StoredArtifact> artifacts;
    std::vector<std::shared_ptr<storage::ArtifactPin>> pins;
  };

  Task<> SyncUntilClean();
  Task<Result<void>> CollectInTurn(LiveRefs live);

  Loop& loop_;
  std::shared_ptr<storage::BlobStore> blobs_;
  Limits limits_;
  WorkQueue transfers_;
  std::map<std::string, uint64_t> reserved_;                     // By session.
  std::deque<std::pair<std::string, artifact::Digest>> recent_;  // Latest first.
  UnsyncedArtifacts unsynced_;
  Semaphore collecting_{1};
  TaskGroup syncing_;
  TaskGroup tasks_;
};

}  // namespace bulkhead::artifacts
