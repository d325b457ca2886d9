#pragma once

// Bakes a template: runs its `setup` in a sandbox whose volume becomes the new layer.

#include <stop_token>

#include "base/path.h"
#include "broker/sandboxes/templates/layer_builder.h"

namespace bulkhead::templates {

struct BakeOrder {
  const Recipe& recipe;
  const PrepareRequest& request;
  const LayerDraft& draft;
  fs::path layers;  // The cache's folder.
  sandbox::Root base;
  Duration timeout;
  ProgressSink progress;
  std::stop_token stop;  // Stopping is requested on the loop.
};

// Returns once nothing of the sandbox runs any more. The root that it gives lacks the new layer.
Task<Result<sandbox::Root>> BakeTemplate(Loop& loop, sandbox::Backend& sandboxes,
                                         const BakeOrder& order);

}  // namespace bulkhead::templates
