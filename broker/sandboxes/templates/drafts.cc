#include "broker/sandboxes/templates/drafts.h"

#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"

namespace bulkhead::templates {

Drafts::Drafts(Loop& loop, sandbox::Backend& sandboxes, std::filesystem::path folder)
    : loop_(loop), sandboxes_(sandboxes), folder_(std::move(folder)) {
  for (const std::string& left : NamesIn(folder_)) Clear({folder_ / left});
}

LayerDraft Drafts::New() const { return {folder_ / RandomHex(8)}; }

Task<Result<void>> Drafts::Remove(LayerDraft draft) {
  // Whatever Reap cannot remove, RemoveTree fails on too.
  std::ignore = co_await sandboxes_.Reap(draft.life());
  auto remove = [draft] { return RemoveTree(draft.folder); };
  co_return co_await loop_.Offload(std::move(remove));
}

TemporaryDraft::~TemporaryDraft() {
  std::error_code ignored;
  if (exists(draft_.folder, ignored)) drafts_.Clear(draft_);
}

}  // namespace bulkhead::templates
