#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/result.h"
#include "broker/sandboxes/backend/root.h"
#include "broker/sandboxes/templates/drafts.h"
#include "broker/sandboxes/templates/recipe.h"
#include "broker/sandboxes/templates/templates.h"

namespace bulkhead::templates {

// These run on the loop, and never inside a call.
struct MakerEvents {
  std::function<void(const std::string& line)> progress;
  // Once, when nothing of it runs any more. The root lacks the new layer. It may destroy the Maker.
  std::function<void(Result<sandbox::Root>)> done;
};

// Fills the layer of a draft, by a recipe.
class Maker {
 public:
  virtual ~Maker() = default;

  // Soon leads to `done`.
  virtual void Cancel() = 0;
};

// For an image or a workspace.
// A workspace shares what has not changed with `earlier`, another copy of the same folder.
std::unique_ptr<Maker> StartImport(Loop& loop, const Options& options, const Recipe& recipe,
                                   const LayerDraft& draft,
                                   const std::optional<sandbox::Layer>& earlier,
                                   MakerEvents events);

struct BakeOrder {
  const Recipe& recipe;
  const PrepareRequest& request;
  const LayerDraft& draft;
  std::filesystem::path layers;
  sandbox::Root base;
  Duration timeout;
};

// For a template: runs its setup in a sandbox.
Result<std::unique_ptr<Maker>> StartBake(Loop& loop, sandbox::Backend& sandboxes,
                                         const BakeOrder& order, MakerEvents events);

}  // namespace bulkhead::templates
