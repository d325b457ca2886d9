#include "base/spawn.h"

#include <unistd.h>

#include <csignal>

#include "base/process.h"
#include "base/units.h"
#include "tests/base/trees.h"

namespace bulkhead {
namespace {

using Programs = artifact::ScratchTest;

std::string OutputOf(SpawnOptions options) {
  Pipe out = *MakePipe();
  options.fds = {kDevNull, out.write.get(), kDevNull};
  const Result<pid_t> pid = Spawn(options);
  if (!pid) return pid.error().message;
  out.write.Reset();
  std::string printed = *ReadAll(out.read.get(), kMiB);
  EXPECT_EQ(WaitForChild(*pid), 0);
  return printed;
}

TEST_F(Programs, GetOnlyWhatTheyAreGiven) {
  const Fd leaky(fcntl(STDERR_FILENO, F_DUPFD, 50));
  EXPECT_EQ(OutputOf({.argv = {FindOnPath("ls"), "/proc/self/fd"}}), "0\n1\n2\n3\n");
  EXPECT_EQ(OutputOf({.argv = {FindOnPath("env")}, .env = {"A=1"}}), "A=1\n");
  EXPECT_EQ(OutputOf({.argv = {FindOnPath("pwd")}, .folder = "/proc"}), "/proc\n");
  EXPECT_THAT(
      OutputOf({.argv = {FindOnPath("cat"), "/proc/self/status"}, .blocked_signals = {SIGHUP}}),
      testing::HasSubstr("SigBlk:\t0000000000000001\n"));
}

TEST_F(Programs, ThatCannotRunAreAnError) {
  EXPECT_EQ(OutputOf({.argv = {"/missing"}}), "cannot run /missing: No such file or directory");
}

TEST_F(Programs, AreFoundOnlyWhereTheyCanRun) {
  Write("plain/tool", "");
  Write("folder/tool/inside", "");
  Write("good/tool", "", 0755);
  Write("later/tool", "", 0755);
  const std::string path = Format("{0}/plain:{0}/folder::{0}/good:{0}/later", scratch_.native());
  EXPECT_EQ(FindOnPath("tool", path), scratch_ / "good/tool");
  const std::string relative = std::filesystem::relative(scratch_ / "good");
  EXPECT_EQ(FindOnPath("tool", relative), "");
  EXPECT_EQ(FindOnPath("tool", relative, RelativeFolders::kSearch), relative + "/tool");
}

}  // namespace
}  // namespace bulkhead
