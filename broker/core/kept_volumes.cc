#include "broker/core/kept_volumes.h"

#include <algorithm>

#include "broker/core/tables.h"

namespace bulkhead::core {

void CheckStoredName(std::string_view name) {
  const bool has_separator =
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos;
  if (name.empty() || name.starts_with('.') || has_separator) {
    storage::ThrowDamaged("a row has the name of a volume or an instance that cannot be one");
  }
}

KeptVolumes::KeptVolumes(storage::Ledger& ledger) : ledger_(ledger) {
  for (const auto& row : ledger_.Rows(Key(Table::kKeptVolume))) {
    const auto kept = DecodeRow<KeptVolume>(row.value);
    CheckStoredName(kept.volume);
    kept_[kept.volume] = kept;
  }
}

const KeptVolume* KeptVolumes::Find(const std::string& volume) const {
  const auto found = kept_.find(volume);
  return found == kept_.end() ? nullptr : &found->second;
}

const KeptVolume* KeptVolumes::FindByMessage(MessageId message) const {
  // A volume's name ends with the number of its first life.
  const auto life_of = [](const KeptVolume& kept) {
    return strtoull(&kept.volume[kept.volume.find(kTemporaryVolumeMark) + 1], nullptr, 10);
  };
  const KeptVolume* latest = nullptr;
  for (const auto& [volume, kept] : kept_) {
    if (kept.message != message) continue;
    if (latest == nullptr || life_of(kept) > life_of(*latest)) latest = &kept;
  }
  return latest;
}

size_t KeptVolumes::CountSettled() const {
  return std::ranges::count_if(
      kept_, [](const auto& entry) { return entry.second.why != KeptFor::kCheck; });
}

bool KeptVolumes::Keep(const Instance& instance, std::optional<KeptFor> why) {
  const auto [entry, is_new] = kept_.try_emplace(
      instance.volume, KeptVolume{instance.volume, instance.base, instance.last_received, why});
  if (is_new) Save(entry->second);
  return is_new;
}

void KeptVolumes::MarkUnsaved(const std::string& volume) {
  KeptVolume& kept = kept_.at(volume);
  kept.why = KeptFor::kUnsaved;
  Save(kept);
}

void KeptVolumes::Forget(const std::string& volume) {
  if (kept_.erase(volume) > 0) ledger_.Erase(Key(Table::kKeptVolume, volume));
}

void KeptVolumes::Save(const KeptVolume& kept) {
  ledger_.Put(Key(Table::kKeptVolume, kept.volume), wire::Encode(kept));
}

}  // namespace bulkhead::core
