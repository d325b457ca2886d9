#include "broker/artifacts/shared_blobs.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/format.h"
#include "base/parallel.h"

namespace bulkhead::artifacts {
namespace {

using artifact::Digest;

// With a sync and a collection, this leaves a thread for the session store and for sandboxes.
constexpr size_t kMaxRunning = 3;

constexpr size_t kTreesRemembered = 256;
constexpr size_t kTreesCompared = 8;

Result<std::vector<Digest>> ParseRefs(const Result<std::vector<std::string>>& refs) {
  if (!refs) return refs.error();
  std::vector<Digest> digests;
  for (const std::string& ref : *refs) {
    BH_ASSIGN(digests.emplace_back(), artifact::ParseRef(ref));
  }
  return digests;
}

void Sync(const storage::BlobStore& store, std::span<const storage::StoredArtifact> artifacts) {
  if (const Result<void> synced = store.Sync(artifacts); !synced) LogStorageError(synced.error());
}

}  // namespace

void LogStorageError(const Error& error) { spdlog::error("artifacts: {}", error.message); }

void SharedBlobs::Run(std::function<void()> work, std::function<void()> done) {
  if (stopped_) return;
  jobs_.push_back({std::move(work), std::move(done)});
  StartJobs();
}

void SharedBlobs::StartJobs() {
  for (; running_ < kMaxRunning && !jobs_.empty(); ++running_) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    auto work = [work = std::move(job.work)] {
      const artifact::BulkWork bulk;
      work();
    };
    loop_.Offload(std::move(work), [self = shared_from_this(), done = std::move(job.done)] {
      --self->running_;
      if (self->stopped_) return;
      self->StartJobs();
      done();
    });
  }
}

Result<void> SharedBlobs::Reserve(CallerGrants& grants, uint64_t& held, uint64_t wanted) {
  if (wanted <= held) return {};
  const std::string session = grants.session();
  const auto found = reserved_.find(session);
  const uint64_t others = found == reserved_.end() ? 0 : found->second - held;
  const uint64_t room = grants.Room();
  const uint64_t left = room - std::min(room, others);
  if (wanted > left) {
    return Fail(Code::kTooLarge,
                "the artifact needs {}, and the session has room for {} of the {} that it may "
                "store (limits.artifacts); attach less, or raise the limit",
                FormatSize(wanted), FormatSize(left), FormatSize(limits_.artifacts));
  }
  reserved_[session] = others + wanted;
  held = wanted;
  return {};
}

void SharedBlobs::Release(const std::string& session, uint64_t& held) {
  if ((reserved_[session] -= std::exchange(held, 0)) == 0) reserved_.erase(session);
}

void SharedBlobs::NoteTree(const std::string& session, const Digest& tree) {
  std::erase(recent_, std::pair(session, tree));
  recent_.emplace_front(session, tree);
  if (recent_.size() > kTreesRemembered) recent_.pop_back();
}

std::vector<Digest> SharedBlobs::RecentTrees(CallerGrants& grants) const {
  const std::string own = grants.session();
  std::vector<Digest> trees;
  for (const auto& [session, tree] : recent_) {
    if (session == own && grants.Find(tree.ref())) trees.push_back(tree);
    if (trees.size() == kTreesCompared) break;
  }
  return trees;
}

void SharedBlobs::SyncSoon(const storage::StoredArtifact& artifact) {
  unsynced_.artifacts.push_back(artifact);
  unsynced_.pins.push_back(store_->Pin(artifact.digest));
  StartSync();
}

void SharedBlobs::StartSync() {
  if (syncing_ || unsynced_.artifacts.empty()) return;
  syncing_ = true;
  loop_.Offload(
      [store = store_, batch = std::exchange(unsynced_, {})] { Sync(*store, batch.artifacts); },
      [self = shared_from_this()] {
        self->syncing_ = false;
        self->StartSync();
      });
}

void SharedBlobs::Collect(ArtifactService::LiveRefs live, std::function<void(Result<void>)> done) {
  collections_.push_back({std::move(live), std::move(done)});
  if (collections_.size() == 1)
    loop_.Post([self = shared_from_this()] { self->StartCollection(); });
}

void SharedBlobs::StartCollection() {
  if (stopped_) return;
  Result<std::vector<Digest>> live = ParseRefs(collections_.front().live());
  if (!live) return EndCollection(live.error());
  store_->BeginCollection();
  const auto result = std::make_shared<Result<void>>();
  loop_.Offload(
      [store = store_, live = std::move(*live), result] { *result = store->Collect(live); },
      [self = shared_from_this(), result] { self->EndCollection(*result); });
}

void SharedBlobs::EndCollection(Result<void> result) {
  if (stopped_) return;
  const auto done = std::move(collections_.front().done);
  collections_.pop_front();
  if (!collections_.empty()) loop_.Post([self = shared_from_this()] { self->StartCollection(); });
  done(std::move(result));
}

void SharedBlobs::Stop() {
  stopped_ = true;
  jobs_.clear();
  collections_.clear();
  const Unsynced last = std::exchange(unsynced_, {});
  if (!last.artifacts.empty()) Sync(*store_, last.artifacts);
}

}  // namespace bulkhead::artifacts
