#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "broker/artifacts/service.h"
#include "storage/blobs/store.h"

namespace bulkhead::artifacts {

// For the operator, who may be the only one able to mend a disk.
void LogStorageError(const Error& error);

// What all connections share. Work under way keeps it alive after the ArtifactService.
class SharedBlobs : public std::enable_shared_from_this<SharedBlobs> {
 public:
  SharedBlobs(Loop& loop, std::shared_ptr<storage::BlobStore> store, const Limits& limits)
      : loop_(loop), store_(std::move(store)), limits_(limits) {}

  Loop& loop() const { return loop_; }
  const std::shared_ptr<storage::BlobStore>& store() const { return store_; }
  const Limits& limits() const { return limits_; }

  // Loop::Offload, in turn with the other connections and never on all of the loop's threads.
  void Run(std::function<void()> work, std::function<void()> done);

  // Raises what one unfinished upload counts toward its session's limit from `held` to `wanted`.
  Result<void> Reserve(CallerGrants& grants, uint64_t& held, uint64_t wanted);
  void Release(const std::string& session, uint64_t& held);

  // A tree that is put is most likely a new version of one that was lately put or fetched.
  void NoteTree(const std::string& session, const artifact::Digest& tree);
  std::vector<artifact::Digest> RecentTrees(CallerGrants& grants) const;

  void SyncSoon(const storage::StoredArtifact& artifact);
  void Collect(ArtifactService::LiveRefs live, std::function<void(Result<void>)> done);

  // Syncs. From then on, no `done` is called.
  void Stop();

 private:
  struct Job {
    std::function<void()> work;
    std::function<void()> done;
  };
  struct Collection {
    ArtifactService::LiveRefs live;
    std::function<void(Result<void>)> done;
  };
  struct Unsynced {
    std::vector<storage::StoredArtifact> artifacts;
    std::vector<std::shared_ptr<void>> pins;
  };

  void StartJobs();
  void StartSync();
  void StartCollection();
  void EndCollection(Result<void> result);

  Loop& loop_;
  std::shared_ptr<storage::BlobStore> store_;
  Limits limits_;
  bool stopped_ = false;
  std::deque<Job> jobs_;
  size_t running_ = 0;
  std::map<std::string, uint64_t> reserved_;                     // By session.
  std::deque<std::pair<std::string, artifact::Digest>> recent_;  // Latest first.
  Unsynced unsynced_;
  bool syncing_ = false;
  std::deque<Collection> collections_;  // The first is under way.
};

}  // namespace bulkhead::artifacts
