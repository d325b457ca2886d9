#pragma once

#include <cstddef>
#include <functional>

namespace bulkhead::artifact {

// Does two jobs that share nothing, each over about `bytes`: at once if that is worth a thread and
// there is a core for it, and else one after the other.
void InParallel(size_t bytes, const std::function<void()>& one, const std::function<void()>& other);

}  // namespace bulkhead::artifact
