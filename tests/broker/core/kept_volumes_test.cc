#include "broker/core/kept_volumes.h"

#include <gtest/gtest.h>

#include "broker/core/tables.h"
#include "tests/storage/memory_store.h"

namespace bulkhead::core {
namespace {

// An imported ledger may say anything, and the shell would remove the folder that it names.
TEST(KeptVolumes, RefusesAStoredNameThatLeadsOutOfTheSession) {
  for (const std::string name : {"/home/user", "..", "a/../..", "", "coder.auth@7"}) {
    const storage::MemoryStore store;
    storage::Ledger ledger(store, 1, {});
    ledger.Put(Key(Table::kKeptVolume, name),
               wire::Encode(KeptVolume{.volume = name, .why = KeptFor::kCheck}));
    if (name == "coder.auth@7") {
      EXPECT_NE(KeptVolumes(ledger).Find(name), nullptr);
    } else {
      EXPECT_THROW(KeptVolumes{ledger}, storage::Fault) << name;
    }
  }
}

}  // namespace
}  // namespace bulkhead::core
