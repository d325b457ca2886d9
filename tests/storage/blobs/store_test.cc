#include <sys/mount.h>
#include <unistd.h>

#include "storage/blobs/upload.h"
#include "tests/base/trees.h"
#include "tests/storage/own_mounts.h"

namespace bulkhead::storage {
namespace {

using namespace artifact;
using wire::ArtifactKind;

constexpr auto kFile = ArtifactKind::kFile;
constexpr auto kTree = ArtifactKind::kTree;

// The parameter is whether puts are durable.
class BlobStoreTest : public ScratchTest, public testing::WithParamInterface<bool> {
 protected:
  Result<StoredArtifact> Put(ArtifactKind kind, std::string_view stream, size_t piece = 100'000) {
    Upload upload(store_, kind, 100'000);
    for (size_t at = 0; at < stream.size(); at += piece) {
      BH_TRY(upload.Write(at, stream.substr(at, piece)));
    }
    return Publish(upload);
  }

  static Result<StoredArtifact> Publish(Upload& upload) {
    BH_ASSIGN(const StoredArtifact stored, upload.Finish());
    BH_TRY(upload.Publish(GetParam()));
    return stored;
  }

  Result<std::string> Get(const StoredArtifact& stored, size_t piece = 70'001) const {
    std::string stream;
    while (true) {
      BH_ASSIGN(const BlobStore::Piece read, store_->Read(stored, stream.size(), piece));
      stream += read.data;
      if (stream.size() == read.total) return stream;
    }
  }

  bool Holds(const StoredArtifact& stored, std::string_view stream) const {
    const Result<std::string> read = Get(stored);
    return read && *read == stream;
  }

  std::vector<wire::StreamRange> Offer(Upload& upload, std::vector<Digest> trees) const {
    ReusableRanges survey(store_, std::move(trees));
    while (!*survey.Step(upload)) {
    }
    upload.AllowSkipping(survey.ranges());
    return survey.ranges();
  }

  Result<void> Collect(const std::vector<Digest>& live) {
    store_->BeginCollection();
    return store_->Collect(live);
  }

  size_t StoredBytes() const {
    size_t bytes = 0;
    for (const auto& [name, content] : Contents("store")) bytes += content.size();
    return bytes;
  }

  std::shared_ptr<BlobStore> store_ = *BlobStore::Open(scratch_ / "store");
};

Files MixedFiles() {
  Files files = SmallFiles(200, 3000);
  files["00050-empty"] = "";
  files["00100-large"] = Noise(3 * kBlobBlock, 1000);
  files["00150-copy"] = files["00100-large"];
  return files;
}

TEST_P(BlobStoreTest, GivesBackFilesOfEverySizeAroundABlock) {
  for (const size_t size : {0UL, 1UL, kBlobBlock - 1, kBlobBlock, kBlobBlock + 1, 5 * kBlobBlock}) {
    const std::string content = Noise(size, size);
    const StoredArtifact stored = *Put(kFile, content);
    EXPECT_EQ(stored.digest, Sha256::Of(content));
    EXPECT_TRUE(Holds(stored, content)) << size;
    EXPECT_EQ(store_->Read(stored, UINT64_MAX, 10)->data, "");
  }
}

TEST_P(BlobStoreTest, StoresEqualContentOnceHoweverItIsCut) {
  const Files files = MixedFiles();
  const StoredArtifact tree = *Put(kTree, StreamOf(files));
  const size_t once = StoredBytes();
  EXPECT_LT(once, tree.size);
  EXPECT_EQ(Put(kTree, StreamOf(files), 997)->digest, tree.digest);
  ASSERT_TRUE(Put(kFile, files.at("00100-large")));
  EXPECT_EQ(StoredBytes(), once);
  EXPECT_TRUE(Holds(tree, StreamOf(files)));
  EXPECT_EQ(Outcome(store_->Sync({&tree, 1})), "ok");
}

TEST_P(BlobStoreTest, TellsATreeFromAFileThatHoldsItsManifest) {
  const Files files = {{"empty", ""}};
  const StoredArtifact tree = *Put(kTree, StreamOf(files));
  const StoredArtifact file = *Put(kFile, StreamOf(files));
  EXPECT_NE(tree.digest, file.digest);
  ASSERT_TRUE(Collect({file.digest}));
  EXPECT_TRUE(Holds(file, StreamOf(files)));
  EXPECT_FALSE(Get(tree));
}

TEST_P(BlobStoreTest, PacksSmallFilesAndSharesThePacksBetweenVersions) {
  Files files = SmallFiles(20'000, 500);
  ASSERT_TRUE(Put(kTree, StreamOf(files)));
  EXPECT_LT(Contents("store/blobs").size(), 100);
  const size_t first = StoredBytes();
  files["00007"] = "changed";
  files.erase("10000");
  EXPECT_TRUE(Holds(*Put(kTree, StreamOf(files)), StreamOf(files)));
  EXPECT_LT(StoredBytes() - first - ManifestOf(files).size(), first / 10);
}

// Stores that exist depend on every byte of this. A change needs a new format number.
TEST_P(BlobStoreTest, WritesFormatOne) {
  ASSERT_TRUE(Put(kTree, StreamOf(MixedFiles())));
  ASSERT_TRUE(Put(kFile, ""));
  EXPECT_EQ(Sha256::Of(StreamOf(Contents("store"))).hex(),
            "b7cacb5d04d17dade8a905a13934138dc54e4c9f3a26f7fe9c081ad8d8a386b6");
}

TEST_P(BlobStoreTest, RefusesANewerFormatUntouchedAndOtherwiseRemovesDrafts) {
  Write("store/drafts/7.0", "half");
  Write("store/format", "2\n");
  EXPECT_THAT(Outcome(BlobStore::Open(scratch_ / "store")), Fails("unsupported", "format '2'"));
  EXPECT_EQ(Contents("store/drafts").size(), 1);
  Write("store/format", "1\n");
  ASSERT_TRUE(BlobStore::Open(scratch_ / "store"));
  EXPECT_EQ(Contents("store/drafts"), Files());
}

TEST_P(BlobStoreTest, KeepsNothingOfAStreamThatBeliesItsManifest) {
  const Files before = Contents("store");
  std::string stream = StreamOf(MixedFiles());
  EXPECT_THAT(Outcome(Put(kTree, stream + "!")), Fails("invalid", "goes on past"));
  EXPECT_THAT(Outcome(Put(kTree, stream.substr(0, 300'000))), Fails("invalid", "stops at"));
  EXPECT_THAT(Outcome(Put(kTree, stream.substr(0, 100))), Fails("invalid", "stops before"));
  stream.back() ^= 1;
  EXPECT_THAT(Outcome(Put(kTree, stream)), Fails("invalid", "'00199' does not match"));
  EXPECT_TRUE(Contents("store") == before);
}

TEST_P(BlobStoreTest, ReportsDamageToAnyFileDeletesNothingAndHeals) {
  const std::string stream = StreamOf(MixedFiles());
  const StoredArtifact tree = *Put(kTree, stream);
  const Files sound = Contents("store");
  for (const auto& [name, content] : sound) {
    if (name.find('/') == std::string::npos) continue;
    const fs::path path = fs::path("store") / name;
    for (const size_t at : {0UL, content.size() / 2, content.size() - 1}) {
      for (const bool cut : {false, true}) {
        cut ? Write(path, content.substr(0, at)) : FlipBit(path, at);
        EXPECT_THAT(Outcome(Get(tree)), Fails("storage", "is damaged: " + name));
        EXPECT_EQ(Collect({tree.digest}).ok(), name.starts_with("blobs"));
        EXPECT_EQ(Contents("store").size(), sound.size());
        Write(path, content);
      }
    }
    FlipBit(path, 0);
    ASSERT_TRUE(Put(kTree, stream));
    EXPECT_TRUE(Holds(tree, stream));
  }
}

// In pieces so long that two threads share each, and then the check of the stored copy.
TEST_P(BlobStoreTest, HealsDamageInEitherHalfOfALargeFile) {
  const std::string content = Noise(70 * kBlobBlock + 5, 1);
  const StoredArtifact file = *Put(kFile, content, 40 * kBlobBlock + 1);
  EXPECT_EQ(file.digest, Sha256::Of(content));
  for (const size_t at : {kBlobBlock, content.size()}) {
    FlipBit(store_->BlobPath(file.digest), at);
    EXPECT_FALSE(Holds(file, content));
    ASSERT_TRUE(Put(kFile, content, content.size()));
    EXPECT_TRUE(Holds(file, content));
  }
}

TEST_P(BlobStoreTest, OffersOnlySoundBlobsOfTheGivenTrees) {
  Files files = MixedFiles();
  const StoredArtifact old = *Put(kTree, StreamOf(files));
  FlipBit(store_->BlobPath(Sha256::Of(files["00100-large"])), 2 * kBlobBlock);
  files["00000"] = "changed";
  const std::string stream = StreamOf(files);
  Upload upload(store_, kTree, 1000);
  ASSERT_TRUE(upload.Write(0, ManifestOf(files)));
  EXPECT_THAT(Offer(upload, {}), testing::IsEmpty());

  uint64_t at = upload.position();
  uint64_t skipped = 0;
  for (const wire::StreamRange& range : Offer(upload, {old.digest})) {
    ASSERT_EQ(Outcome(upload.Write(at, stream.substr(at, range.offset - at))), "ok");
    at = range.offset + range.length;
    skipped += range.length;
  }
  ASSERT_EQ(Outcome(upload.Write(at, stream.substr(at))), "ok");
  EXPECT_GT(skipped, 50 * 3000);
  EXPECT_TRUE(Holds(*Publish(upload), stream));
  EXPECT_TRUE(Get(old));
}

TEST_P(BlobStoreTest, RefusesToSkipWhatWasNotOffered) {
  const Files known = {{"a", Noise(kBlobBlock, 1)}};
  const Files secret = {{"b", Noise(kBlobBlock, 2)}};
  const Digest granted = Put(kTree, StreamOf(known))->digest;
  ASSERT_TRUE(Put(kTree, StreamOf(secret)));
  const std::string manifest = ManifestOf({*known.begin(), *secret.begin()});
  const uint64_t start = manifest.size();
  for (const uint64_t offset : {start - 1, start + 1, start + 2 * kBlobBlock, UINT64_MAX}) {
    Upload upload(store_, kTree, 10);
    ASSERT_TRUE(upload.Write(0, manifest));
    EXPECT_THAT(Offer(upload, {granted}),
                testing::ElementsAre(wire::StreamRange{start, kBlobBlock}));
    EXPECT_THAT(Outcome(upload.Write(offset, "")), Fails("invalid", "send pieces in order"));
  }
}

TEST_P(BlobStoreTest, CollectsAllButWhatIsLivePinnedOrJustPut) {
  Files files = MixedFiles();
  const StoredArtifact dead = *Put(kTree, StreamOf(files));
  files["00000"] = "changed";
  const StoredArtifact live = *Put(kTree, StreamOf(files));
  const StoredArtifact pinned = *Put(kFile, "pinned");
  const StoredArtifact again = *Put(kFile, "put again");

  std::shared_ptr<ArtifactPin> pin = store_->Pin(pinned.digest);
  store_->BeginCollection();
  pin.reset();
  ASSERT_TRUE(Put(kFile, "put again"));
  ASSERT_TRUE(store_->Collect({&live.digest, 1}));
  EXPECT_FALSE(Get(dead));
  EXPECT_TRUE(Holds(live, StreamOf(files)));
  EXPECT_TRUE(Holds(pinned, "pinned"));
  EXPECT_TRUE(Holds(again, "put again"));

  ASSERT_TRUE(Collect({}));
  EXPECT_EQ(Contents("store"),
            (Files{{"blobs", "/"}, {"drafts", "/"}, {"format", "1\n"}, {"trees", "/"}}));
}

TEST_P(BlobStoreTest, RefusesOnAFullDiskAndWorksOnceThereIsRoom) {
  ASSERT_TRUE(kInOwnNamespace) << kInOwnNamespace.error().message;
  ASSERT_EQ(mount("tmpfs", scratch_.c_str(), "tmpfs", 0, "size=2m"), 0);
  store_ = *BlobStore::Open(scratch_ / "store");
  const Files before = Contents("store");
  Write("filler", std::string(3 * kMiB / 2, 'x'));
  const std::string stream = StreamOf(MixedFiles());
  for (const ArtifactKind kind : {kFile, kTree}) {
    EXPECT_THAT(Outcome(Put(kind, stream)), Fails("storage", "free some space"));
    EXPECT_TRUE(Contents("store") == before);
  }
  fs::remove(scratch_ / "filler");
  EXPECT_TRUE(Holds(*Put(kTree, stream), stream));
  umount2(scratch_.c_str(), MNT_DETACH);
}

INSTANTIATE_TEST_SUITE_P(, BlobStoreTest, testing::Bool(),
                         [](const auto& durable) { return durable.param ? "Disk" : "Process"; });

}  // namespace
}  // namespace bulkhead::storage
