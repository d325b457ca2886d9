#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "broker/sandboxes/backend/environment.h"
#include "broker/sandboxes/backend/layering.h"
#include "tests/broker/sandboxes/rig.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Layers : public Rig {
 protected:
  Layer Make(const std::string& name, const std::map<std::string, std::string>& files) {
    Layer layer{scratch_.home() / "layers" / name};
    for (const auto& [path, text] : files) WriteText(layer.folder / path, text);
    return layer;
  }

  // A system of busybox alone.
  Layer MakeImage() {
    Layer image = Make("image", {{"root/etc/passwd", "root:x:0:0::/root:/bin/sh\n"}});
    fs::create_directories(image.root() / "bin");
    fs::copy_file("/bin/busybox", image.root() / "bin/sh");
    return image;
  }

  LifeSpec On(Root root, const std::string& script) {
    LifeSpec spec = Spec(script);
    spec.layers = scratch_.home() / "layers";
    spec.root = std::move(root);
    const bool is_root = geteuid() == 0;
    EXPECT_TRUE(PrepareFolder(spec.layers, is_root ? options_.uid : geteuid(), options_.gid));
    return spec;
  }

  LifeSpec OnImage(const std::string& script) { return On({{"image"}, true}, script); }
};

TEST_F(Layers, WritesGoToTheVolumeAndEachRootKeepsItsOwn) {
  const Layer old = Make("old", {{"root/opt/a", "old\n"}, {"home/h", "old\n"}});
  Make("new", {{"root/opt/a", "new\n"}});
  OutputOf(On({{"old"}}, "echo mine >>/opt/a; echo mine >>~/h"));
  EXPECT_EQ(OutputOf(On({{"new"}}, "cat /opt/a ~/h")), "new\nold\nmine\n");
  EXPECT_EQ(OutputOf(On({{"old"}}, "cat /opt/a")), "old\nmine\n");
  EXPECT_EQ(*ReadFile(old.root() / "opt/a", kKiB), "old\n");
}

TEST_F(Layers, AWorkspaceStaysOnTheSnapshotThatWasChanged) {
  for (const std::string name : {"one", "two", "three"}) Make(name, {{"workspace/a", name}});
  const auto output_on = [&](const char* snapshot, const char* script) {
    LifeSpec spec = On({}, script);
    spec.snapshot = snapshot;
    return OutputOf(spec);
  };
  EXPECT_EQ(output_on("one", "cat a"), "one");
  EXPECT_EQ(output_on("two", "cat a; touch b"), "two");
  EXPECT_EQ(output_on("three", "cat a"), "two");
  EXPECT_THAT(LayersUnder({Workspace().parent_path()}), ElementsAre("two"));
  kind_ = topologies::SandboxKind::kLocal;
  EXPECT_THAT(EndOf(Start(On({}, "true"))).detail, HasSubstr("copy-on-write"));
}

TEST_F(Layers, AVolumeIsNeverMountedTwice) {
  Make("base", {{"root/opt/a", ""}});
  Watched& first = Started(On({{"base"}}, ""));
  EXPECT_THAT(EndOf(Start(On({{"base"}}, "true"))).detail, HasSubstr("its volume is in use"));
  first.life->Kill();
  EndOf(first);
  EXPECT_EQ(OutputOf(On({{"base"}}, "echo ran")), "ran\n");
}

TEST_F(Layers, AFreshAgentsVolumeCanBeEnteredAgain) {
  Make("base", {{"root/opt/a", ""}});
  for (const char* expected : {"x\n", "x\nx\n"}) {
    LifeSpec spec = On({{"base"}}, "echo x >>/opt/a; cat /opt/a");
    spec.agent.fresh = true;
    EXPECT_EQ(OutputOf(spec), expected);
  }
}

TEST_F(Layers, AMissingLayerIsNamed) {
  EXPECT_THAT(EndOf(Start(On({{"gone"}}, "true"))).detail, HasSubstr("gone is missing from"));
}

TEST_F(Layers, NoMountPointIsReachedThroughASymlink) {
  const fs::path outside = scratch_.top() / "outside";
  fs::create_directories(outside);
  fs::permissions(outside, fs::perms::all);
  const Layer image = MakeImage();
  for (const char* name : {"run", "tmp", "proc", "dev", "workspace", "root", "data", "etc/hosts"}) {
    fs::create_symlink(outside, image.root() / name);
  }
  const std::string plant = Format("mv /run /old; ln -s {} /run", outside.native());
  EXPECT_EQ(OutputOf(OnImage("test -d /run/bulkhead/gate && echo ran; " + plant)), "ran\n");
  // As if the agent had succeeded, whatever the kernel allows.
  const fs::path run = Volume{Workspace().parent_path()}.root("image") / "run";
  ASSERT_TRUE(RemoveTree(run));
  fs::create_symlink(outside, run);
  EXPECT_EQ(OutputOf(OnImage("test ! -L /run && echo ran")), "ran\n");

  LifeSpec spec = OnImage("true");
  spec.agent.mounts = {{"/usr/include", "/data/include"}};
  EXPECT_THAT(EndOf(Start(spec)).detail, HasSubstr("data is a symlink; mount it elsewhere"));
  EXPECT_TRUE(fs::is_empty(outside));
}

TEST_F(Layers, RootIsRootInsideOnly) {
  MakeImage();
  LifeSpec spec =
      OnImage("id -un; touch a; chown 7:7 a; stat -c %u a; grep CapEff /proc/$$/status");
  spec.agent.root = true;
  EXPECT_EQ(OutputOf(spec), "root\n0\nCapEff:\t0000000000000000\n");
  EXPECT_EQ(OutputOf(OnImage("id -un; chown 7 a || echo refused")), "agent\nrefused\n");
}

TEST_F(Layers, ToolsAreReadOnlyAndTheirCredentialsCovered) {
  const fs::path tool = scratch_.top() / "tool";
  WriteText(tool / "key", "secret", 0666);
  WriteText(tool / "bin/greet", "#!/bin/sh\necho hello $WHO", 0755);
  LifeSpec spec = Spec(Format("greet; cat {0}/key; touch {0}/x || echo refused", tool.native()));
  spec.tools = {.mounts = {tool},
                .symlinks = {{"/home/agent/current", tool}},
                .masked = {tool / "key"},
                .path = {"/home/agent/current/bin"},
                .env = {{"WHO", "tool"}}};
  EXPECT_EQ(OutputOf(spec), "hello tool\nrefused\n");
}

TEST_F(Layers, ScratchIsBoundedByTheLimits) {
  LifeSpec spec = Spec("df -B1M --output=size /tmp /dev/shm | tr -d ' ' | tail -2");
  spec.agent.limits.disk = 8 * kMiB;
  EXPECT_EQ(OutputOf(spec), "8\n256\n");
}

TEST_F(Layers, AnAgentMayListenOnALowPort) {
  EXPECT_EQ(OutputOf(Spec("/usr/bin/python3 -c 'import socket; "
                          "print(socket.create_server((\"127.0.0.1\", 80)).getsockname()[1])'")),
            "80\n");
}

TEST(Environment, LaterSourcesOverrideEarlierOnes) {
  LifeSpec spec{.root = {.env = {{"A", "image"}, {"B", "image"}, {"PATH", "/bin"}}}};
  spec.env = {{"B", "service"}, {"C", "service"}};
  spec.agent.env = {{"C", "agent"}};
  spec.tools.path = {"/tool"};
  const auto env = EnvironmentOf(spec, {.home = "/h", .programs = "/ours"});
  EXPECT_THAT((std::vector{env.at("A"), env.at("B"), env.at("C"), env.at("PATH")}),
              ElementsAre("image", "service", "agent", "/tool:/bin:/h/.local/bin:/ours"));
}

}  // namespace
}  // namespace bulkhead::sandbox
