// The host's half of `bulkhead cp`, given what a subverted sandbox could send.

#include "agentlink/cli/copying.h"

#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

class CopyTest : public ScratchTest {
 protected:
  // Its digest and length are right, so only what it lists can be refused.
  static std::string Tree(const std::vector<std::string>& records, const std::string& content) {
    std::string manifest = std::string("bulkhead tree 1") + '\0';
    for (const std::string& record : records) manifest += record + '\0';
    manifest += std::string("end") + '\0';
    return Format("d {} {}\n", TreeDigest(Sha256::Of(manifest)).hex(),
                  manifest.size() + content.size()) +
           manifest + content;
  }

  static std::string FileAt(const std::string& path) {
    return Format("f {} 1 {}", Sha256::Of("x").hex(), path);
  }

  Result<void> Receive(const std::string& stream) const {
    cli::CopyReceiver receiver(scratch_ / "copy", "name");
    for (const char& byte : stream) BH_TRY(receiver.Write({&byte, 1}));
    return receiver.Finish();
  }
};

TEST_F(CopyTest, TakesATreeAByteAtATime) {
  EXPECT_EQ(Outcome(Receive(Tree({"d a", FileAt("a/b"), "l c", "a"}, "x"))), "ok");
  EXPECT_EQ(Contents("copy"), (Files{{"a", "/"}, {"a/b", "x"}, {"c", "-> a"}}));
}

TEST_F(CopyTest, AForgedStreamWritesNothing) {
  const std::string sound = Tree({FileAt("a")}, "x");
  for (const std::string& stream : {
           Tree({FileAt("../escaped")}, "x"),
           Tree({FileAt(scratch_ / "escaped")}, "x"),
           Tree({"l a", scratch_, FileAt("a/escaped")}, "x"),
           Tree({"l a", scratch_, "d a", FileAt("a/escaped")}, "x"),
           Tree({FileAt("a")}, "y"),
           sound + "more",
           sound.substr(0, sound.size() - 1),
           "l" + sound.substr(1),
           std::string(1000, 'd'),
           std::string(),
       }) {
    EXPECT_NE(Outcome(Receive(stream)), "ok") << stream;
    EXPECT_THAT(Contents(""), testing::IsEmpty()) << stream;
  }
}

}  // namespace
}  // namespace bulkhead::artifact
