// A life's end is learnt from a Watch on its process, so a false wake-up would end a healthy life.

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>
#include <optional>

#include "base/fd.h"
#include "broker/loop/loop.h"

namespace bulkhead {
namespace {

TEST(Watch, IsNotWokenByAnEventForOneThatHasGone) {
  Loop loop;
  const std::array<Fd, 2> ready = {Fd(eventfd(1, 0)), Fd(eventfd(1, 0))};
  const Fd quiet(eventfd(0, 0));
  std::array<std::optional<Watch>, 2> watches;
  Timer later(loop);
  bool has_written = false;
  const auto write = [&] { has_written = eventfd_write(quiet.get(), 1) == 0; };

  // Both events are queued at once. The first replaces the other's watch before its turn comes.
  for (const size_t i : {0, 1}) {
    watches[i].emplace(loop, ready[i].get()).WhenReadable([&, i] {
      watches[1 - i].emplace(loop, quiet.get()).WhenReadable([&] { loop.Stop(); });
      later.Set({}, write);
    });
  }
  loop.Run();
  EXPECT_TRUE(has_written);
}

}  // namespace
}  // namespace bulkhead
