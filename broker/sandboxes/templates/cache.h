#pragma once

// The layers on disk: what is known of each, and which to remove when the cache is over its limit.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/backend/root.h"
#include "protocol/control/template_listing.h"

namespace bulkhead::templates {

// What is known of a layer. It is stored in the layer's folder.
struct CacheEntry {
  Kind kind = Kind::kTemplate;
  std::vector<std::string> names;  // All that it has been asked for by, the latest last.
  std::string from;
  uint64_t size = 0;
  Instant created_at;
  sandbox::Root root;  // Of a sandbox that stands on it. The first layer is its own key.

  BH_FIELDS(kind, names, from, size, created_at, root)
};

// Readies a layer for Cache::Add: measures it, stores `entry` in it, and syncs it. It blocks.
Result<CacheEntry> Seal(const sandbox::Layer& layer, CacheEntry entry);

Result<CacheEntry> ReadEntry(const sandbox::Layer& layer);

// The sessions that use each key.
using Users = std::map<std::string, std::vector<std::string>>;

// The layers in one folder, each named by its key. It only ever renames them, in and out, so a
// layer that is there is whole.
class Cache {
 public:
  // The layers that it names stay for as long as it lives.
  using Hold = std::shared_ptr<const std::vector<std::string>>;

  explicit Cache(fs::path folder);

  const fs::path& folder() const { return folder_; }
  uint64_t size() const;
  const CacheEntry* Find(const std::string& key) const;
  TemplateListing Describe(const std::string& key, const Users& users) const;
  std::vector<std::string> KeysByUse() const;  // The most recent first.

  // Moves a sealed layer in, unless its key is there already.
  Result<void> Add(const sandbox::Layer& layer, CacheEntry entry);
  void NoteUse(const std::string& key, const std::string& name);
  Hold Keep(std::vector<std::string> keys);

  // Each of these chooses layers to take out. One that stands on another comes before it.
  std::vector<std::string> ChooseOldest(uint64_t limit, const Users& users) const;
  Result<std::vector<std::string>> ChooseNamed(const std::vector<std::string>& names, bool unused,
                                               const Users& users) const;
  Result<void> MoveOut(const std::string& key, const fs::path& to);

 private:
  struct Stored {
    CacheEntry entry;
    fs::file_time_type used_at;
  };

  // The layer, and all that stand on it.
  std::vector<std::string> Tower(const std::string& key) const;
  Result<void> CheckFree(const std::vector<std::string>& tower, const Users& users) const;
  Result<std::vector<std::string>> Match(const std::string& name) const;

  fs::path folder_;
  std::map<std::string, Stored> layers_;
  std::vector<std::weak_ptr<const std::vector<std::string>>> holds_;
};

}  // namespace bulkhead::templates
