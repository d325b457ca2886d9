#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/result.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/root.h"

namespace bulkhead::templates {

// A folder for what is not, or no longer, in the cache. Whoever first needs it creates it.
struct LayerDraft {
  sandbox::Layer layer() const { return {folder / "layer"}; }
  std::filesystem::path life() const { return folder / "life"; }

  std::filesystem::path folder;
};

// Every draft, in one folder that holds nothing else.
class Drafts {
 public:
  // Clears away those that an earlier broker left.
  Drafts(Loop& loop, sandbox::Backend& sandboxes, std::filesystem::path folder);
  ~Drafts();

  LayerDraft Name() const;
  // It is cleared away when its last owner lets go of it, which must be on the loop.
  std::shared_ptr<const LayerDraft> Lend();
  // Kills what runs in it, and removes it. What cannot be removed is left to the next broker.
  void Clear(const LayerDraft& draft, std::function<void(Result<void>)> done = nullptr);

  bool busy() const { return clearing_ > 0; }

 private:
  Task<> Remove(LayerDraft draft, std::function<void(Result<void>)> done);

  Loop& loop_;
  sandbox::Backend& sandboxes_;
  std::filesystem::path folder_;
  size_t clearing_ = 0;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  TaskGroup tasks_;
};

}  // namespace bulkhead::templates
