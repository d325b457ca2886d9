#pragma once

// Scratch folders in the template cache, for layers that are not yet in it or no longer are.

#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/root.h"

namespace bulkhead::templates {

// Whoever first needs the folder creates it.
struct LayerDraft {
  sandbox::Layer layer() const { return {folder / "layer"}; }
  fs::path life() const { return folder / "life"; }

  fs::path folder;
};

// Every draft, in one folder that holds nothing else.
class Drafts {
 public:
  // Clears away those that an earlier broker left.
  Drafts(Loop& loop, sandbox::Backend& sandboxes, fs::path folder)
      : loop_(loop), sandboxes_(sandboxes), folder_(std::move(folder)) {
    for (const std::string& left : NamesIn(folder_)) Clear({folder_ / left});
  }

  LayerDraft New() const { return {folder_ / RandomHex(8)}; }
  // Kills what runs in it, and removes it, whether or not anyone waits. What cannot be removed is
  // left to the next broker.
  Promise<Result<void>> Clear(LayerDraft draft) {
    return clearing_.Start(Remove(std::move(draft)));
  }

  bool busy() const { return !clearing_.empty(); }

 private:
  Task<Result<void>> Remove(LayerDraft draft) {
    // Whatever Reap cannot remove, RemoveTree fails on too.
    std::ignore = co_await sandboxes_.Reap(draft.life());
    auto remove = [draft] { return RemoveTree(draft.folder); };
    co_return co_await loop_.Offload(std::move(remove));
  }

  Loop& loop_;
  sandbox::Backend& sandboxes_;
  fs::path folder_;
  TaskGroup clearing_;
};

// A draft that is cleared away when this is destroyed, which must be on the loop.
class TemporaryDraft {
 public:
  explicit TemporaryDraft(Drafts& drafts) : drafts_(drafts), draft_(drafts.New()) {}
  TemporaryDraft(const TemporaryDraft&) = delete;
  TemporaryDraft& operator=(const TemporaryDraft&) = delete;
  ~TemporaryDraft() {
    std::error_code ignored;
    if (exists(draft_.folder, ignored)) drafts_.Clear(draft_);
  }

  const fs::path& folder() const { return draft_.folder; }

 private:
  Drafts& drafts_;
  LayerDraft draft_;
};

}  // namespace bulkhead::templates
