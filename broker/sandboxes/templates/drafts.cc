#include "broker/sandboxes/templates/drafts.h"

#include "base/text.h"

namespace bulkhead::templates {

Drafts::Drafts(Loop& loop, sandbox::Sandboxes& sandboxes, cgroups::Enclosures& enclosures,
               std::filesystem::path folder)
    : loop_(loop), sandboxes_(sandboxes), enclosures_(enclosures), folder_(std::move(folder)) {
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
  enclosures_.Release(draft.life(), [this, draft, done = std::move(done)] { Remove(draft, done); });
}

void Drafts::Remove(const LayerDraft& draft, std::function<void(Result<void>)> done) {
  // Whatever Reap cannot remove, RemoveTree fails on too.
  sandboxes_.Reap(draft.life(), [this, draft, done = std::move(done)](const Result<void>&) {
    const auto removed = std::make_shared<Result<void>>();
    loop_.Offload([draft, removed] { *removed = sandbox::RemoveTree(draft.folder); },
                  [this, removed, done] {
                    --clearing_;
                    if (done) done(*removed);
                  });
  });
}

}  // namespace bulkhead::templates
