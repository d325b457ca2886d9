#include "broker/home/config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

namespace bulkhead {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::HasSubstr;

TEST(Config, ChangesOnlyWhatItNames) {
  const Result<Config> config = ParseConfig(
      "limits: {body: 2MiB, agents: 5}\nidle_exit: 1m\nidle_replica: 50ms\nsandbox_uid: 70000\n"
      "template_cache: 3GiB\nbake_timeout: 5m",
      "c");
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->limits.body, 2 * kMiB);
  EXPECT_EQ(config->limits.agents, 5);
  EXPECT_EQ(config->limits.nesting, Limits().nesting);
  EXPECT_EQ(config->idle_exit, 1min);
  EXPECT_EQ(config->idle_replica, 50ms);
  EXPECT_EQ(config->sandbox_uid, 70'000);
  EXPECT_EQ(config->template_cache, 3 * kGiB);
  EXPECT_EQ(config->bake_timeout, 5min);
  EXPECT_TRUE(ParseConfig("# nothing yet\n", "c"));
}

TEST(Config, ReportsEveryProblem) {
  EXPECT_THAT(
      ParseConfig("limits:\n  bdoy: 1\n  body: 1TiB\nsandbox_uid: 0\n", "c").error().message,
      AllOf(HasSubstr("c:2:3: unknown key \"bdoy\" (did you mean body?)"),
            HasSubstr("c:3:9: body: expected at most 256 MiB"),
            HasSubstr("c:4:14: sandbox_uid: expected a whole number from 1")));
  EXPECT_THAT(ParseConfig("limits:\n\tbody: 1", "c").error().message, HasSubstr("c:2:1: "));
}

TEST(Config, ComesFromTheXdgFolder) {
  std::string folder = fs::temp_directory_path() / "config-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  fs::create_directories(folder + "/.config/bulkhead");
  std::ofstream(folder + "/.config/bulkhead/config.yaml") << "idle_exit: 7s";
  setenv("HOME", folder.c_str(), 1);

  setenv("XDG_CONFIG_HOME", "", 1);
  EXPECT_EQ(LoadConfig()->idle_exit, 7s);
  setenv("XDG_CONFIG_HOME", folder.c_str(), 1);
  EXPECT_EQ(LoadConfig()->idle_exit, Config().idle_exit);
  fs::rename(folder + "/.config/bulkhead", folder + "/bulkhead");
  EXPECT_EQ(LoadConfig()->idle_exit, 7s);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace bulkhead
