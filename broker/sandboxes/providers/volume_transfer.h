#pragma once

// Carries a life's files over its link, to a provider's box and back.

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/environment.h"
#include "broker/sandboxes/link/box_link.h"
#include "broker/sandboxes/providers/create_request.h"

namespace bulkhead::providers {

// Where things are in a box once SendFiles is done.
sandbox::Layout LayoutOf(const sandbox::LifeSpec& spec, const BoxPaths& inside);

// Sends the volume over its layers, the seed, and the Python package. Like FetchFiles, it fails
// soon after BoxLink::EndTransfer, and touches no file once it has ended.
Task<Result<void>> SendFiles(Loop& loop, sandbox::BoxLink& link, const sandbox::LifeSpec& spec,
                             const BoxPaths& inside);

// Fetches the workspace and the home into the life's folder. `grace` is the box's.
Task<Result<void>> FetchFiles(Loop& loop, sandbox::BoxLink& link, const sandbox::LifeSpec& spec,
                              const BoxPaths& inside, Duration grace);

// Replaces the volume's workspace and home with what was fetched.
Result<void> InstallFetched(const sandbox::LifeSpec& spec);

}  // namespace bulkhead::providers
