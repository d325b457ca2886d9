#include "broker/artifacts/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <span>

#include "base/format.h"

namespace bulkhead::artifacts {
namespace {

using artifact::Digest;

// With a sync and a collection, this leaves a thread for the session store and for sandboxes.
constexpr size_t kMostTransferThreads = 3;

constexpr size_t kTreesRemembered = 256;
constexpr size_t kTreesCompared = 8;

void Sync(const storage::BlobStore& blobs, std::span<const storage::StoredArtifact> artifacts) {
  if (const Result<void> synced = blobs.Sync(artifacts); !synced) LogStorageError(synced.error());
}

}  // namespace

void LogStorageError(const Error& error) { spdlog::error("artifacts: {}", error.message); }

Result<std::unique_ptr<ArtifactService>> ArtifactService::Open(Loop& loop, const fs::path& folder,
                                                               const Limits& limits) {
  BH_ASSIGN(auto blobs, storage::BlobStore::Open(folder));
  return std::make_unique<ArtifactService>(loop, std::move(blobs), limits);
}

ArtifactService::ArtifactService(Loop& loop, std::shared_ptr<storage::BlobStore> blobs,
                                 const Limits& limits)
    : loop_(loop),
      blobs_(std::move(blobs)),
      limits_(limits),
      transfers_(loop, kMostTransferThreads) {}

ArtifactService::~ArtifactService() {
  if (!unsynced_.artifacts.empty()) Sync(*blobs_, unsynced_.artifacts);
}

Result<void> ArtifactService::Reserve(CallerGrants& grants, uint64_t& held, uint64_t wanted) {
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

void ArtifactService::Release(const std::string& session, uint64_t& held) {
  if ((reserved_[session] -= std::exchange(held, 0)) == 0) reserved_.erase(session);
}

void ArtifactService::NoteTree(const std::string& session, const Digest& tree) {
  std::erase(recent_, std::pair(session, tree));
  recent_.emplace_front(session, tree);
  if (recent_.size() > kTreesRemembered) recent_.pop_back();
}

std::vector<Digest> ArtifactService::RecentTrees(CallerGrants& grants) const {
  const std::string own = grants.session();
  std::vector<Digest> trees;
  for (const auto& [session, tree] : recent_) {
    if (session == own && grants.Find(tree.ref())) trees.push_back(tree);
    if (trees.size() == kTreesCompared) break;
  }
  return trees;
}

void ArtifactService::SyncSoon(const storage::StoredArtifact& artifact) {
  unsynced_.artifacts.push_back(artifact);
  unsynced_.pins.push_back(blobs_->Pin(artifact.digest));
  if (syncing_.empty()) syncing_.Spawn(SyncUntilClean());
}

Task<> ArtifactService::SyncUntilClean() {
  while (!unsynced_.artifacts.empty()) {
    auto sync = [blobs = blobs_, batch = std::exchange(unsynced_, {})] {
      Sync(*blobs, batch.artifacts);
    };
    co_await loop_.Offload(std::move(sync));
  }
}

Promise<Result<void>> ArtifactService::Collect(LiveRefs live) {
  return tasks_.Start(CollectInTurn(std::move(live)));
}

Task<Result<void>> ArtifactService::CollectInTurn(LiveRefs live) {
  const Semaphore::Permit turn = co_await collecting_.Acquire();
  co_await loop_.Yield();
  BH_CO_ASSIGN(const std::vector<std::string> refs, live());
  std::vector<Digest> digests;
  for (const std::string& ref : refs) {
    BH_CO_ASSIGN(digests.emplace_back(), artifact::ParseRef(ref));
  }
  blobs_->BeginCollection();
  auto collect = [blobs = blobs_, digests = std::move(digests)] { return blobs->Collect(digests); };
  co_return co_await loop_.Offload(std::move(collect));
}

}  // namespace bulkhead::artifacts
