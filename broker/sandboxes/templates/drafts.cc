#include "broker/sandboxes/templates/drafts.h"

#include "base/text.h"

namespace bulkhead::templates {

Drafts::Drafts(Loop& loop, sandbox::Backend& sandboxes, std::filesystem::path folder)
    : loop_(loop), sandboxes_(sandboxes), folder_(std::move(folder)) {
  std::error_code error;
  for (std::filesystem::directory_iterator left(folder_, error), end; left != end;
       left.increment(error)) {
    Clear({left->path()});
  }
}

Drafts::~Drafts() { static_cast<void>(sandbox::RemoveTree(folder_)); }

LayerDraft Drafts::Name() const { return {folder_ / RandomHex(8)}; }

std::shared_ptr<const LayerDraft> Drafts::Lend() {
  return {new LayerDraft(Name()), [this, alive = std::weak_ptr(alive_)](const LayerDraft* draft) {
            const std::unique_ptr<const LayerDraft> owned(draft);
            std::error_code error;
            if (!alive.expired() && exists(draft->folder, error)) Clear(*draft);
          }};
}

void Drafts::Clear(const LayerDraft& draft, std::function<void(Result<void>)> done) {
  ++clearing_;
  tasks_.Spawn(Remove(draft, std::move(done)));
}

Task<> Drafts::Remove(LayerDraft draft, std::function<void(Result<void>)> done) {
  // Whatever Reap cannot remove, RemoveTree fails on too.
  static_cast<void>(co_await sandboxes_.Reap(draft.life()));
  const auto remove = [draft] { return sandbox::RemoveTree(draft.folder); };
  const Result<void> removed = co_await loop_.Offload(remove);
  --clearing_;
  if (done) done(removed);
}

}  // namespace bulkhead::templates
