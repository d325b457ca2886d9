#include <sys/stat.h>

#include "tests/broker/artifacts/service_fixture.h"

namespace bulkhead::artifacts {
namespace {

using namespace artifact;

class TransferTest : public ServiceTest {
 protected:
  // About 7 MiB.
  fs::path MakeTree() const {
    for (const auto& [name, content] : SmallFiles(1000, 4000)) Write("tree/src/" + name, content);
    Write("tree/large", Noise(3 * kMiB, 1), 0755);
    Write("tree/\xff\n", "");
    fs::create_directory(scratch_ / "tree/empty");
    fs::create_symlink("../nowhere", scratch_ / "tree/link");
    return scratch_ / "tree";
  }
};

TEST_F(TransferTest, NamesAnAttachmentAfterItsPath) {
  Agent agent = Join(session_);
  Write("work/run.sh", "echo", 0755);
  Write("caf\xe9", "");
  fs::create_symlink("work", scratch_ / "link");
  for (const char* path : {"work", "work/", "work/.", "work/./", "work/../work//"}) {
    EXPECT_EQ(Put(agent.channel, scratch_ / path)->name, "work") << path;
  }
  EXPECT_EQ(Put(agent.channel, scratch_ / "caf\xe9")->name, "caf_");
  EXPECT_EQ(Put(agent.channel, scratch_ / "link")->kind, wire::ArtifactKind::kTree);
  const wire::Attachment file = *Put(agent.channel, scratch_ / "link/run.sh");
  EXPECT_EQ(file, (wire::Attachment{"run.sh", Sha256::Of("echo").ref(), 4, {}, true}));
  ASSERT_EQ(Outcome(GetInto(agent.channel, file, scratch_ / "in")), "ok");
  EXPECT_EQ(Contents("in"), (Files{{"run.sh", "x echo"}}));
}

TEST_F(TransferTest, RefusesBadPathsAndNames) {
  Agent agent = Join(session_);
  ASSERT_EQ(mkfifo((scratch_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(Outcome(Put(agent.channel, scratch_ / "pipe")), Fails("invalid", "pipe is a FIFO"));
  EXPECT_THAT(Outcome(Put(agent.channel, scratch_ / "typo")), Fails("invalid", "typo: No such"));
  wire::Attachment file = *PutBytes(agent.channel, "note", "hello");
  for (const char* name : {"", ".", "..", "../escaped", "a/b"}) {
    file.name = name;
    EXPECT_THAT(Outcome(GetInto(agent.channel, file, scratch_ / "in")),
                Fails("invalid", "plain name"));
  }
}

TEST_F(TransferTest, RidesOutABreakAtAnyPoint) {
  const fs::path tree = MakeTree();
  const Files sent = Contents("tree");
  for (int point = 1; point <= 10; ++point) {
    SCOPED_TRACE(point);
    Agent agent = Join(session_);
    for (const fs::path& path : {tree, tree / "large"}) {
      agent.line.answers_until_break = point;
      const Result<wire::Attachment> stored = Put(agent.channel, path);
      ASSERT_EQ(Outcome(stored), "ok");
      agent.line.answers_until_break = point;
      ASSERT_EQ(Outcome(GetInto(agent.channel, *stored, scratch_ / "in")), "ok");
    }
    EXPECT_TRUE(Contents("in/tree") == sent);
    EXPECT_TRUE(Read("in/large") == Read("tree/large"));
    fs::remove_all(scratch_ / "in");
  }
}

TEST_F(TransferTest, SkipsOnlyWhatTheSenderIsGranted) {
  const fs::path tree = MakeTree();
  Agent owner = Join(session_);
  const wire::Attachment first = *Put(owner.channel, tree);
  EXPECT_GT(std::exchange(owner.line.sent, 0), first.size);
  EXPECT_EQ(*Put(owner.channel, tree), first);
  EXPECT_LT(std::exchange(owner.line.sent, 0), 1000);

  Write("tree/src/00500", "changed");
  const wire::Attachment second = *Put(owner.channel, tree);
  EXPECT_LT(owner.line.sent, first.size / 5);
  ASSERT_EQ(Outcome(Get(owner.channel, second, scratch_ / "copy")), "ok");
  EXPECT_TRUE(Contents("copy") == Contents("tree"));

  Agent stranger = Join(session_);
  EXPECT_EQ(*Put(stranger.channel, tree), second);
  EXPECT_GT(stranger.line.sent, second.size);
}

TEST_F(TransferTest, KeepsWhatAnUnfinishedUploadMaySkipFromACollection) {
  const std::string content = Noise(3 * kMiB, 1);
  Write("tree/first", Noise(64 * kKiB, 2));  // A blob that has begun to arrive is not offered.
  Write("tree/large", content);
  const fs::path blob = scratch_ / "store/blobs" / Sha256::Of(content).hex();
  Agent agent = Join(session_);
  const std::string ref = Put(agent.channel, scratch_ / "tree")->ref;
  const wire::Bytes start = agent.channel.Call(wire::Get{.ref = ref, .length = 4 * kKiB})->data;
  const auto offer =
      agent.channel.Call(wire::Put{.data = start, .kind = wire::ArtifactKind::kTree, .more = true});
  ASSERT_THAT(offer->have, testing::Optional(testing::Not(testing::IsEmpty())));

  OnLoop(loop_, [&] { session_.stored.clear(); });
  ASSERT_EQ(Outcome(Collect()), "ok");
  EXPECT_TRUE(fs::exists(blob));
}

TEST_F(TransferTest, RepairsATreeThatTheSenderIsGrantedAlready) {
  Agent agent = Join(session_);
  const wire::Attachment tree = *Put(agent.channel, MakeTree());
  FlipBit("store/blobs/" + Sha256::Of(Read("tree/large")).hex(), 2 * kMiB);
  EXPECT_THAT(Outcome(GetInto(agent.channel, tree, scratch_ / "in")), Fails("storage", "damaged"));
  EXPECT_EQ(Contents("in").size(), 0);
  EXPECT_EQ(*Put(agent.channel, scratch_ / "tree"), tree);
  EXPECT_EQ(Outcome(GetInto(agent.channel, tree, scratch_ / "in")), "ok");
}

TEST_F(ServiceTest, DeniesInTheSameWordsWhetherOrNotTheRefExists) {
  Agent owner = Join(session_);
  Agent stranger = Join(session_);
  const std::string ref = Sha256::Of("secret").ref();
  const std::string missing = Outcome(stranger.channel.Call(wire::Get{ref}));
  EXPECT_THAT(missing, Fails("denied", "no grant"));
  ASSERT_EQ(PutBytes(owner.channel, "s", "secret")->ref, ref);
  EXPECT_EQ(Outcome(stranger.channel.Call(wire::Get{ref})), missing);
  EXPECT_EQ(Outcome(stranger.channel.Call(wire::Verify{ref})), missing);
}

TEST_F(ServiceTest, CountsUnfinishedUploadsTowardTheirOwnSessionsLimit) {
  session_.limit = kMiB;
  Session other{"other", kMiB};
  Agent hoarder = Join(session_);
  Agent colleague = Join(session_);
  Agent outsider = Join(other);
  const std::string half = Noise(600 * kKiB, 1);
  ASSERT_TRUE(hoarder.channel.Call(wire::Put{.data = {half}, .more = true, .total = 1}));
  EXPECT_THAT(Outcome(PutBytes(colleague.channel, "a", half)),
              Fails("too_large", "limits.artifacts"));
  EXPECT_TRUE(PutBytes(outsider.channel, "a", half));
  ASSERT_TRUE(hoarder.channel.Call(wire::PutAbort{}));
  EXPECT_TRUE(PutBytes(colleague.channel, "a", half));
  EXPECT_TRUE(PutBytes(colleague.channel, "what it has takes no more room", half));

  const wire::Put manifest{{ManifestOf({{"a", half}})}, wire::ArtifactKind::kTree, 0, 0, true};
  EXPECT_THAT(Outcome(hoarder.channel.Call(manifest)), Fails("too_large", "limits.artifacts"));
}

TEST_F(ServiceTest, BoundsUploadsEntriesAndPieces) {
  Agent agent = Join(session_);
  const auto put = [&](const wire::Put& piece) { return Outcome(agent.channel.Call(piece)); };
  for (uint64_t upload = 0; upload < 4; ++upload) {
    ASSERT_EQ(put({.data = {"a"}, .upload = upload, .more = true}), "ok");
  }
  EXPECT_THAT(put({.upload = 4, .more = true}), Fails("too_large", "unfinished uploads"));
  EXPECT_THAT(put({.upload = 1, .offset = 2}), Fails("invalid", "in order"));
  EXPECT_THAT(put({.upload = 1, .offset = 1}), Fails("not_found", "start again"));
  EXPECT_THAT(put({{StreamOf(SmallFiles(2001, 0))}, wire::ArtifactKind::kTree}),
              Fails("too_large", "limits.tree_entries"));
  const auto stored = agent.channel.Call(wire::Put{.data = {"b"}, .upload = 2, .offset = 1});
  ASSERT_EQ(stored->ref, Sha256::Of("ab").ref());
  EXPECT_THAT(Outcome(agent.channel.Call(wire::Get{*stored->ref, 0, UINT64_MAX})),
              Fails("too_large", "at most"));
}

TEST_F(ServiceTest, AsksForAPauseAndFallsSilentWhenClosed) {
  const auto grants = std::make_shared<AgentGrants>(session_);
  const std::string frame = wire::Encode(wire::Put{.data = {Noise(kMiB, 1)}, .more = true});
  session_.limit = kMiB;
  std::optional<ArtifactConnection> connection;
  std::promise<void> ready;
  OnLoop(loop_, [&] {
    connection.emplace(*service_, [&] {
      connection.reset();
      ready.set_value();
    });
    const auto respond = [](const std::string&, bool) {
      ADD_FAILURE() << "answered after closing";
    };
    connection->Handle("put", 1, frame, grants, respond);
    EXPECT_FALSE(connection->busy());
    connection->Handle("put", 2, frame, grants, respond);
    EXPECT_TRUE(connection->busy());
  });
  ready.get_future().wait();

  // Its room comes back once its draft is gone.
  Agent agent = Join(session_);
  while (!agent.channel.Call(wire::Put{.more = true})) {
  }
  EXPECT_EQ(Contents("store/drafts").size(), 0);
}

TEST_F(TransferTest, LosesNothingToCollectionsThatRunMeanwhile) {
  std::atomic<bool> finished = false;
  std::thread collector([&] {
    while (!finished) EXPECT_EQ(Outcome(Collect()), "ok");
  });
  for (const auto& [name, content] : SmallFiles(8, 150'000)) Write("tree/" + name, content);
  for (int round = 0; round < 40; ++round) {
    // What the last round stored becomes garbage just as this one puts it again.
    OnLoop(loop_, [&] { session_ = {.name = "one", .durable = round % 2 == 0}; });
    Agent agent = Join(session_);
    for (const char* version : {"first", "second"}) {
      Write("tree/version", version);
      const std::string ref = Put(agent.channel, scratch_ / "tree")->ref;
      EXPECT_EQ(Outcome(agent.channel.Call(wire::Verify{ref})), "ok") << round;
    }
  }
  finished = true;
  collector.join();
}

}  // namespace
}  // namespace bulkhead::artifacts
