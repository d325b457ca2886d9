#include "storage/ledger.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/storage/memory_store.h"

namespace bulkhead::storage {
namespace {

constexpr Ledger::Options kRoomy{.journal_limit = 1 << 30};

std::vector<std::string> EventsOf(const Ledger& ledger) {
  std::vector<std::string> events;
  ledger.ReadEvents(0, [&](std::string_view event) {
    events.emplace_back(event);
    return true;
  });
  return events;
}

TEST(Ledger, StoresAStepUnderOneKey) {
  MemoryStore store;
  Ledger ledger(store, 1, kRoomy);
  ledger.Put("a", "1");
  ledger.RecordAs("b", "sent");
  ledger.Record("delivered");
  store.Write(ledger.Take());
  EXPECT_EQ(store.rows.size(), 1);

  const Ledger reopened(store, 1, kRoomy);
  EXPECT_EQ(reopened.Get("a"), "1");
  EXPECT_EQ(reopened.Get("b"), "sent");
  EXPECT_THAT(EventsOf(reopened), testing::ElementsAre("sent", "delivered"));
  EXPECT_EQ(Ledger(store, 2, kRoomy).Get("a"), std::nullopt);
}

TEST(Ledger, BehavesAsAMapThroughCheckpointsAndReopenings) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Ledger::Options options{1 << 30, 1 + random() % 30};
    MemoryStore store;
    std::optional<Ledger> ledger(std::in_place, store, 7, options);
    std::map<std::string, std::string> model;
    for (int step = 0; step < 200; ++step) {
      const std::string key = "jk"[random() % 2] + std::to_string(random() % 12);
      if (random() % 3 == 0) {
        ledger->Erase(key);
        model.erase(key);
      } else {
        const std::string value = std::to_string(step);
        model.contains(key) ? ledger->Put(key, value) : ledger->Insert(key, value);
        model[key] = value;
      }
      if (random() % 2 == 0) continue;
      store.Write(ledger->Take());
      if (random() % 8 == 0) ledger.emplace(store, 7, options);
      std::vector<std::pair<const std::string, std::string>> rows;
      for (const char* table : {"j", "k"}) {
        for (const Ledger::Row& row : ledger->Rows(table)) rows.emplace_back(row.key, row.value);
      }
      ASSERT_THAT(rows, testing::ElementsAreArray(model));
    }
  }
}

TEST(Ledger, SpreadsACheckpointOverStepsAndOpensInTheMiddleOfOne) {
  const Ledger::Options options{1 << 30, 100};
  MemoryStore store;
  Ledger ledger(store, 1, options);
  for (int i = 0; i < 110; ++i) {
    ledger.Insert("k" + std::to_string(i), "row");
    const Batch batch = ledger.Take();
    EXPECT_LE(batch.changes.size(), 4);
    store.Write(batch);
  }
  EXPECT_GT(store.rows.size(), 110);

  Ledger reopened(store, 1, options);
  reopened.EraseAll("k");
  store.Write(reopened.Take(/*checkpoint=*/true));
  EXPECT_THAT(Ledger(store, 1, options).Rows("k"), testing::IsEmpty());
}

TEST(Ledger, DropsOldEventsAndExpiringRowsButNoOthers) {
  constexpr uint64_t kLimit = 64'000;
  MemoryStore store;
  Ledger ledger(store, 1, {kLimit});
  ledger.RecordAs("lasting", "kept");
  ledger.Put(ledger.Expiring("first"), "dropped");
  for (int i = 0; i < 1000; ++i) {
    ledger.Record(std::string(1000, 'x'));
    store.Write(ledger.Take());
  }
  ledger.Put(ledger.Expiring("last"), "kept");
  store.Write(ledger.Take());

  const Ledger reopened(store, 1, {kLimit});
  EXPECT_EQ(reopened.Get("lasting"), "kept");
  EXPECT_EQ(reopened.GetExpiring("first"), std::nullopt);
  EXPECT_EQ(reopened.GetExpiring("last"), "kept");
  EXPECT_THAT(EventsOf(reopened).size(), testing::AllOf(testing::Ge(48), testing::Le(68)));
  EXPECT_LT(store.rows.size(), 75);
}

TEST(Ledger, RefusesAJournalWithAGap) {
  MemoryStore store;
  Ledger ledger(store, 1, kRoomy);
  for (int i = 0; i < 3; ++i) {
    ledger.Record("event");
    store.Write(ledger.Take());
  }
  store.rows.erase(std::next(store.rows.begin()));
  EXPECT_THROW(Ledger(store, 1, kRoomy), Fault);
}

}  // namespace
}  // namespace bulkhead::storage
