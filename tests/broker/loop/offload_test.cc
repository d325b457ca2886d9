#include <gmock/gmock.h>

#include <chrono>
#include <latch>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "broker/loop/loop.h"

namespace bulkhead {
namespace {

Task<> StopAfter(Loop& loop, Task<> task) {
  co_await std::move(task);
  loop.Stop();
}

void RunToEnd(Loop& loop, Task<> task) {
  TaskGroup group;
  group.Spawn(StopAfter(loop, std::move(task)));
  loop.Run();
}

Task<> AskForThread(Loop& loop, std::thread::id& worker, std::thread::id& resumed) {
  auto work = [] { return std::make_unique<std::thread::id>(std::this_thread::get_id()); };
  worker = *co_await loop.Offload(work);
  co_await loop.Yield();
  co_await loop.Sleep(std::chrono::milliseconds(1));
  resumed = std::this_thread::get_id();
}

TEST(Offload, WorksOnAnotherThreadAndResumesOnTheLoop) {
  Loop loop;
  std::thread::id worker = std::this_thread::get_id();
  std::thread::id resumed;
  RunToEnd(loop, AskForThread(loop, worker, resumed));
  EXPECT_NE(worker, std::this_thread::get_id());
  EXPECT_EQ(resumed, std::this_thread::get_id());
}

Task<> AwaitEndlessWork(Loop& loop, std::string& seen_by_work, bool& resumed) {
  auto work = [&loop, &seen_by_work, input = std::string(100, 'x')](std::stop_token stop) {
    std::latch stopped(1);
    const std::stop_callback callback(stop, [&] { stopped.count_down(); });
    stopped.wait();
    seen_by_work = input;
    loop.Post([&loop] { loop.Stop(); });
  };
  co_await loop.Offload(std::move(work));
  resumed = true;
}

TEST(Offload, AsksWorkToStopWhenItsCoroutineIsCancelled) {
  Loop loop;
  std::string seen_by_work;
  bool resumed = false;
  TaskGroup group;
  group.Spawn(AwaitEndlessWork(loop, seen_by_work, resumed));
  group.Cancel();
  loop.Run();
  EXPECT_EQ(seen_by_work, std::string(100, 'x'));
  EXPECT_FALSE(resumed);
}

Task<> PassLongWork(Loop& loop, int& finished) {
  std::latch released(1);
  auto blocked = [&released]() -> Result<int> {
    released.wait();
    return 1;
  };
  std::vector<Offloaded<Result<int>>> long_work;
  while (long_work.size() < 20) long_work.push_back(loop.OffloadLong(blocked));
  auto release = [&released] { released.count_down(); };
  co_await loop.Offload(release);
  for (Offloaded<Result<int>>& work : long_work) {
    const Result<int> one = co_await work;
    finished += *one;
  }
}

TEST(Offload, IsNotStarvedByLongWork) {
  Loop loop;
  int finished = 0;
  RunToEnd(loop, PassLongWork(loop, finished));
  EXPECT_EQ(finished, 20);
}

TEST(WorkQueue, DoesAllItsWorkInOrderThoughNobodyWaits) {
  Loop loop;
  std::vector<int> wanted;
  std::vector<int> done;
  {
    const WorkQueue queue(loop, 1);
    for (int i = 0; i < 200; ++i) {
      wanted.push_back(i);
      queue.Offload([&done, i] { done.push_back(i); });
    }
    queue.Offload([&loop] { loop.Post([&loop] { loop.Stop(); }); });
  }
  loop.Run();
  EXPECT_EQ(done, wanted);
}

}  // namespace
}  // namespace bulkhead
