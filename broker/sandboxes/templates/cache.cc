#include "broker/sandboxes/templates/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/wire/codec.h"

namespace bulkhead::templates {
namespace {

using Keys = std::vector<std::string>;

constexpr const char* kEntryFile = "entry";
constexpr size_t kShortestKey = 4;

bool Has(const std::vector<std::string>& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

void AddNew(Keys& keys, const Keys& more) {
  for (const std::string& key : more) {
    if (!Has(keys, key)) keys.push_back(key);
  }
}

Result<uint64_t> Measure(const fs::path& folder) {
  uint64_t size = 0;
  std::set<ino_t> linked;
  BH_TRY(WalkBottomUp(folder, [&](int parent, const char* name, bool is_folder) {
    struct stat status {};
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (is_folder || status.st_nlink == 1 || linked.insert(status.st_ino).second)) {
      size += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    }
    return Result<void>();
  }));
  return size;
}

// A sandbox has its own /workspace and /root, which are to start from the image's.
Result<void> SplitImage(const sandbox::Layer& layer) {
  for (const auto& [name, part] :
       {std::pair("workspace", layer.workspace()), std::pair("root", layer.home())}) {
    std::error_code error;
    if (!fs::is_directory(fs::symlink_status(layer.root() / name, error))) continue;
    fs::rename(layer.root() / name, part, error);
    if (error) return SystemError(error.value(), Format("cannot move the image's /{}", name));
  }
  return {};
}

}  // namespace

Result<CacheEntry> Seal(const sandbox::Layer& layer, CacheEntry entry) {
  const sandbox::Volume volume{layer.folder};
  for (const fs::path& path : {volume.work(), volume.pins(), volume.lock(), volume.stamp()}) {
    BH_TRY(RemoveTree(path));
  }
  BH_ASSIGN(entry.size, Measure(layer.folder));
  if (entry.kind == Kind::kImage) BH_TRY(SplitImage(layer));
  // An empty part would cost every start an overlay.
  rmdir(layer.home().c_str());
  rmdir(layer.workspace().c_str());
  entry.created_at = Now();
  BH_TRY(ReplaceFile(layer.folder / kEntryFile, wire::Encode(entry), false));
  BH_ASSIGN(const Fd folder, Open(layer.folder, O_RDONLY | O_DIRECTORY));
  if (syncfs(folder.get()) != 0) return FailErrno("cannot sync {}", layer.folder.native());
  return entry;
}

Result<CacheEntry> ReadEntry(const sandbox::Layer& layer) {
  BH_ASSIGN(const std::string packed, ReadFile(layer.folder / kEntryFile, 4 * kMiB));
  BH_ASSIGN(CacheEntry entry, wire::Decode<CacheEntry>(packed));
  if (entry.names.empty() || !Has(entry.root.layers, layer.folder.filename())) {
    return Fail(Code::kStorage, "the layer {} is damaged", layer.folder.native());
  }
  return entry;
}

Cache::Cache(fs::path folder) : folder_(std::move(folder)) {
  for (const std::string& key : NamesIn(folder_)) {
    const fs::path file = folder_ / key / kEntryFile;
    Result<CacheEntry> entry = ReadEntry({folder_ / key});
    if (!entry) continue;
    std::error_code ignored;
    layers_[key] = {std::move(*entry), fs::last_write_time(file, ignored)};
  }
}

uint64_t Cache::size() const {
  uint64_t size = 0;
  for (const auto& [key, stored] : layers_) size += stored.entry.size;
  return size;
}

const CacheEntry* Cache::Find(const std::string& key) const {
  const auto found = layers_.find(key);
  return found == layers_.end() ? nullptr : &found->second.entry;
}

TemplateListing Cache::Describe(const std::string& key, const Users& users) const {
  const auto& [entry, used_at] = layers_.at(key);
  return {
      .key = key,
      .kind = entry.kind,
      .name = entry.names.back(),
      .from = entry.from,
      .size = entry.size,
      .created_at = entry.created_at,
      .used_at = std::chrono::time_point_cast<Duration>(std::chrono::file_clock::to_sys(used_at)),
      .sessions = users.contains(key) ? users.at(key) : std::vector<std::string>()};
}

Keys Cache::KeysByUse() const {
  Keys keys;
  keys.reserve(layers_.size());
  for (const auto& [key, stored] : layers_) keys.push_back(key);
  std::ranges::sort(keys, std::greater(),
                    [this](const std::string& key) { return layers_.at(key).used_at; });
  return keys;
}

Result<void> Cache::Add(const sandbox::Layer& layer, CacheEntry entry) {
  const std::string key = entry.root.layers.front();
  if (Find(key) != nullptr) return {};
  const fs::path folder = folder_ / key;
  std::error_code error;
  // A layer whose entry was damaged is cleared away with the draft.
  fs::rename(folder, layer.folder.parent_path() / "damaged", error);
  fs::rename(layer.folder, folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  layers_[key] = {std::move(entry), std::chrono::file_clock::now()};
  return SyncFolder(folder_);
}

// What the disk refuses here costs at most the order of eviction, or a name in the list.
void Cache::NoteUse(const std::string& key, const std::string& name) {
  auto& [entry, used_at] = layers_.at(key);
  const fs::path file = folder_ / key / kEntryFile;
  const bool is_known = std::erase(entry.names, name) > 0;
  entry.names.push_back(name);
  if (!is_known) static_cast<void>(ReplaceFile(file, wire::Encode(entry), true));
  used_at = std::chrono::file_clock::now();
  std::error_code ignored;
  fs::last_write_time(file, used_at, ignored);
}

Cache::Hold Cache::Keep(Keys keys) {
  std::erase_if(holds_, [](const auto& hold) { return hold.expired(); });
  auto hold = std::make_shared<const Keys>(std::move(keys));
  holds_.push_back(hold);
  return hold;
}

Keys Cache::ChooseOldest(uint64_t limit, const Users& users) const {
  // A layer is as recent as the latest that stands on it.
  std::multimap<fs::file_time_type, Keys> towers;
  for (const auto& [key, stored] : layers_) {
    Keys tower = Tower(key);
    fs::file_time_type used_at = stored.used_at;
    for (const std::string& upper : tower) used_at = std::max(used_at, layers_.at(upper).used_at);
    // So that a template goes before a base that was last used with it.
    used_at += fs::file_time_type::duration(tower.size());
    if (CheckFree(tower, users)) towers.emplace(used_at, std::move(tower));
  }
  Keys chosen;
  uint64_t left = size();
  for (const auto& [used_at, tower] : towers) {
    if (left <= limit) break;
    for (const std::string& key : tower) {
      if (!Has(chosen, key)) left -= layers_.at(chosen.emplace_back(key)).entry.size;
    }
  }
  return chosen;
}

Result<Keys> Cache::ChooseNamed(const std::vector<std::string>& names, bool unused,
                                const Users& users) const {
  Keys chosen;
  for (const std::string& name : names) {
    BH_ASSIGN(const Keys keys, Match(name));
    for (const std::string& key : keys) {
      const Keys tower = Tower(key);
      if (const Result<void> free = CheckFree(tower, users); !free) {
        return Fail(Code::kConflict, "{} was not removed: {}", Excerpt(name), free.error().message);
      }
      AddNew(chosen, tower);
    }
  }
  if (!unused) return chosen;
  for (const auto& [key, stored] : layers_) {
    if (const Keys tower = Tower(key); CheckFree(tower, users)) AddNew(chosen, tower);
  }
  return chosen;
}

Result<void> Cache::MoveOut(const std::string& key, const fs::path& to) {
  std::error_code error;
  fs::rename(folder_ / key, to, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    return SystemError(error.value(), "cannot remove " + (folder_ / key).native());
  }
  layers_.erase(key);
  return {};
}

Keys Cache::Tower(const std::string& key) const {
  Keys tower;
  for (const auto& [upper, stored] : layers_) {
    if (Has(stored.entry.root.layers, key)) tower.push_back(upper);
  }
  std::ranges::sort(tower, std::greater(), [this](const std::string& upper) {
    return layers_.at(upper).entry.root.layers.size();
  });
  return tower;
}

Result<void> Cache::CheckFree(const Keys& tower, const Users& users) const {
  for (const std::string& key : tower) {
    if (const auto found = users.find(key); found != users.end()) {
      return Fail(Code::kConflict, "it is used by {}; run `bulkhead rm {}` first",
                  Join(found->second), found->second.front());
    }
    for (const auto& weak : holds_) {
      if (const Hold hold = weak.lock(); hold && Has(*hold, key)) {
        return Error{Code::kConflict, "a session or a bake that needs it is starting; try again"};
      }
    }
  }
  return {};
}

Result<Keys> Cache::Match(const std::string& name) const {
  Keys named;
  Keys keyed;
  std::vector<std::string> known;
  for (const auto& [key, stored] : layers_) {
    if (Has(stored.entry.names, name)) named.push_back(key);
    if (name.size() >= kShortestKey && key.starts_with(name)) keyed.push_back(key);
    known.push_back(stored.entry.names.back());
  }
  if (!named.empty()) return named;
  if (keyed.size() == 1) return keyed;
  if (!keyed.empty()) return Fail(Code::kInvalid, "several keys begin with {}; give more", name);
  return Fail(Code::kNotFound, "the cache has no {}{}; `bulkhead template list` shows what it has",
              Excerpt(name), Printable(DidYouMean(name, known)));
}

}  // namespace bulkhead::templates
