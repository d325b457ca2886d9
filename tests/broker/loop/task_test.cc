#include "broker/loop/task.h"

#include <gmock/gmock.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace bulkhead {
namespace {

using testing::ElementsAre;
using Story = std::vector<std::string>;

// Tells when a coroutine's frame is destroyed.
struct Farewell {
  ~Farewell() { story.push_back(name + " destroyed"); }

  Story& story;
  std::string name;
};

Task<> WaitAndTell(AsyncEvent& event, Story& story, std::string name) {
  const Farewell farewell{story, name};
  co_await event.Wait();
  story.push_back(name + " woke");
}

Task<Result<int>> Half(int number) {
  if (number % 2 != 0) co_return Error{Code::kInvalid, "odd"};
  co_return number / 2;
}

Task<Result<int>> Quarter(int number) {
  BH_CO_ASSIGN(const int half, co_await Half(number));
  co_return co_await Half(half);
}

template <class T>
Task<> Keep(Task<T> task, std::optional<T>& kept) {
  kept.emplace(co_await task);
}

TEST(Task, ReturnsValuesAndErrorsThroughItsCallers) {
  TaskGroup group;
  std::optional<Result<int>> result;
  group.Spawn(Keep(Quarter(12), result));
  EXPECT_EQ(**result, 3);
  group.Spawn(Keep(Quarter(7), result));
  EXPECT_EQ(result->error().message, "odd");
  EXPECT_TRUE(group.empty());
}

Task<int> CountHalves(int times) {
  int sum = 0;
  for (int i = 0; i < times; ++i) {
    const Result<int> half = co_await Half(2);
    sum += *half;
  }
  co_return sum;
}

TEST(Task, DoesNotGrowTheStackInALoopOfTasksThatFinishAtOnce) {
  TaskGroup group;
  std::optional<int> sum;
  group.Spawn(Keep(CountHalves(300'000), sum));
  EXPECT_EQ(sum, 300'000);
}

Task<> Outer(Task<> inner, Story& story) {
  const Farewell farewell{story, "outer"};
  co_await std::move(inner);
  story.emplace_back("outer went on");
}

TEST(TaskGroup, DestroysItsSuspendedCoroutinesAndNeverResumesThem) {
  Story story;
  AsyncEvent event;
  {
    TaskGroup group;
    group.Spawn(WaitAndTell(event, story, "waiter"));
    EXPECT_FALSE(group.empty());
  }
  event.Set();
  EXPECT_THAT(story, ElementsAre("waiter destroyed"));
}

Task<> DestroyOwnGroup(std::unique_ptr<TaskGroup>& group, AsyncEvent& event, Story& story) {
  const Farewell farewell{story, "inner"};
  co_await event.Wait();
  group.reset();
  story.emplace_back("inner went on");
}

TEST(TaskGroup, CanBeDestroyedByItsOwnCoroutineWhoseCallerThenStops) {
  Story story;
  AsyncEvent event;
  auto group = std::make_unique<TaskGroup>();
  group->Spawn(Outer(DestroyOwnGroup(group, event, story), story));
  group->Spawn(WaitAndTell(event, story, "sibling"));
  event.Set();
  EXPECT_THAT(story, ElementsAre("sibling destroyed", "inner went on", "inner destroyed",
                                 "outer destroyed"));
}

Task<> FanOut(AsyncEvent& first, AsyncEvent& second, Story& story) {
  TaskGroup children;
  children.Spawn(WaitAndTell(first, story, "first"));
  children.Spawn(WaitAndTell(second, story, "second"));
  co_await children.Join();
  story.emplace_back("joined");
}

TEST(TaskGroup, IsJoinedWhenItsLastCoroutineEnds) {
  Story story;
  AsyncEvent first;
  AsyncEvent second;
  TaskGroup group;
  group.Spawn(FanOut(first, second, story));
  second.Set();
  first.Set();
  EXPECT_THAT(story, ElementsAre("second woke", "second destroyed", "first woke", "first destroyed",
                                 "joined"));
}

TEST(AsyncEvent, StaysSetButDoesNotRememberANotification) {
  Story story;
  AsyncEvent event;
  TaskGroup group;
  event.NotifyAll();
  group.Spawn(WaitAndTell(event, story, "early"));
  EXPECT_THAT(story, ElementsAre());
  event.Set();
  group.Spawn(WaitAndTell(event, story, "late"));
  EXPECT_THAT(story, ElementsAre("early woke", "early destroyed", "late woke", "late destroyed"));
}

template <class T>
Task<T> ValueOf(Promise<T> promise) {
  co_return co_await promise;
}

TEST(Promise, GivesItsFirstValue) {
  const Promise<std::unique_ptr<int>> promise;
  std::optional<std::unique_ptr<int>> value;
  TaskGroup group;
  promise(std::make_unique<int>(1));
  promise(std::make_unique<int>(2));
  group.Spawn(Keep(ValueOf(promise), value));
  EXPECT_EQ(**value, 1);
}

TEST(Promise, CanBeSetAfterItsCoroutineIsCancelled) {
  const Promise<int> promise;
  std::optional<int> value;
  TaskGroup group;
  group.Spawn(Keep(ValueOf(promise), value));
  group.Cancel();
  promise.Set(1);
  EXPECT_EQ(value, std::nullopt);
}

TEST(TaskGroup, GoesOnWithAStartedTaskWhoseAwaiterIsCancelled) {
  Story story;
  AsyncEvent event;
  TaskGroup lasting;
  TaskGroup brief;
  brief.Spawn(Outer(ValueOf(lasting.Start(WaitAndTell(event, story, "task"))), story));
  brief.Cancel();
  event.Set();
  EXPECT_THAT(story, ElementsAre("outer destroyed", "task woke", "task destroyed"));
}

TEST(Unless, GivesTheResultOrCancelsTheTask) {
  AsyncEvent event;
  TaskGroup group;
  const Promise<int> soon;
  const Promise<int> late;
  std::optional<std::optional<int>> first;
  std::optional<std::optional<int>> second;
  group.Spawn(Keep(Unless(event, ValueOf(soon)), first));
  group.Spawn(Keep(Unless(event, ValueOf(late)), second));
  soon.Set(1);
  event.Set();
  late.Set(2);
  EXPECT_EQ(first.value(), 1);
  EXPECT_EQ(second.value(), std::nullopt);
}

Task<> Hold(Semaphore& semaphore, AsyncEvent& until, std::vector<int>& order, int number) {
  const Semaphore::Permit permit = co_await semaphore.Acquire();
  order.push_back(number);
  co_await until.Wait();
}

TEST(Semaphore, PassesOverCancelledWaitersAndIsFreedByACancelledHolder) {
  Semaphore semaphore(1);
  AsyncEvent never;
  std::vector<int> order;
  TaskGroup cancelled;
  TaskGroup others;
  cancelled.Spawn(Hold(semaphore, never, order, 1));
  cancelled.Spawn(Hold(semaphore, never, order, 2));
  others.Spawn(Hold(semaphore, never, order, 3));
  others.Spawn(Hold(semaphore, never, order, 4));
  cancelled.Cancel();
  EXPECT_THAT(order, ElementsAre(1, 3));
  others.Cancel();
  EXPECT_TRUE(semaphore.is_idle());
}

TEST(Semaphore, ServesALongLineInOrder) {
  Semaphore semaphore(2);
  AsyncEvent opened;
  std::vector<int> order;
  std::vector<int> wanted;
  TaskGroup group;
  for (int i = 0; i < 2000; ++i)
    group.Spawn(Hold(semaphore, opened, order, wanted.emplace_back(i)));
  EXPECT_THAT(order, ElementsAre(0, 1));
  opened.Set();
  EXPECT_EQ(order, wanted);
}

}  // namespace
}  // namespace bulkhead
