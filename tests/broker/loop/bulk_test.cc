#include <gmock/gmock.h>

#include <numeric>
#include <vector>

#include "broker/loop/loop.h"

namespace bulkhead {
namespace {

TEST(BulkTasks, GoOnInOrderThoughLightCallsNeverEnd) {
  Loop loop;
  std::function<void()> light_call = [&] {
    loop.ExpectFollowUpCall();
    loop.Post(light_call);
  };
  loop.Post(light_call);

  std::vector<int> wanted(1000);
  std::iota(wanted.begin(), wanted.end(), 0);
  std::vector<int> done;
  for (const int task : wanted) loop.PostBehind([&done, task] { done.push_back(task); });
  loop.PostBehind([&] { loop.Stop(); });
  loop.Run();
  EXPECT_EQ(done, wanted);
}

TEST(BulkTasks, LetWhatIsReadyGoAhead) {
  Loop loop;
  std::vector<std::string> done;
  loop.PostBehind([&] {
    done.emplace_back("first slice");
    loop.PostBehind([&] { done.emplace_back("second slice"); }, Loop::Place::kFirst);
    loop.Post([&] { done.emplace_back("light call"); });
  });
  loop.PostBehind([&] {
    done.emplace_back("another's turn");
    loop.Stop();
  });
  loop.Run();
  EXPECT_THAT(done,
              testing::ElementsAre("first slice", "light call", "second slice", "another's turn"));
}

}  // namespace
}  // namespace bulkhead
