#pragma once

// The volumes that a session keeps after their lives or named instances have gone.

#include <map>
#include <optional>
#include <string>

#include "broker/core/instance.h"
#include "storage/ledger.h"

namespace bulkhead::core {

// Throws a storage::Fault unless the stored name is one part of a path. The shell makes paths of
// the names of volumes and instances, and an imported ledger is a stranger's.
void CheckStoredName(std::string_view name);

// The volumes that outlast the life or the named instance that they were made for.
class KeptVolumes {
 public:
  explicit KeptVolumes(storage::Ledger& ledger);

  const std::map<std::string, KeptVolume>& all() const { return kept_; }
  const KeptVolume* Find(const std::string& volume) const;
  // The latest one whose last message that was.
  const KeptVolume* FindByMessage(MessageId message) const;
  // Leaves out those that are still being checked.
  size_t CountSettled() const;

  // Keeps the instance's volume. False if it was kept already, and then the first reason stands.
  bool Keep(const Instance& instance, std::optional<KeptFor> why);
  void MarkUnsaved(const std::string& volume);
  void Forget(const std::string& volume);

 private:
  void Save(const KeptVolume& kept);

  storage::Ledger& ledger_;
  std::map<std::string, KeptVolume> kept_;
};

}  // namespace bulkhead::core
