#pragma once

// Shares the processor well during bulk work, such as hashing and writing an artifact.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

namespace bulkhead::artifact {

// Does two jobs that share nothing, each over about `bytes`: at once if that is worth a thread and
// there is a core for it, and else one after the other.
void InParallel(size_t bytes, const std::function<void()>& one, const std::function<void()>& other);

// While a BulkWork lasts, any ordinary thread that wakes may take this thread's core at once. This
// thread keeps its share of the processor. It does nothing before Linux 6.12.
class BulkWork {
 public:
  BulkWork();
  BulkWork(const BulkWork&) = delete;
  BulkWork& operator=(const BulkWork&) = delete;
  ~BulkWork();

 private:
  std::optional<uint64_t> earlier_slice_;
};

}  // namespace bulkhead::artifact
