#pragma once

// The two things that the core knows of the store: a batch of changes, and a view to read through.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace bulkhead::storage {

// Changes that are stored together or not at all, in order.
struct Batch {
  enum class Kind { kPut, kErase, kEraseRange };
  struct Change {
    Kind kind;
    std::string key;
    std::string value;  // For kEraseRange, the key that ends the range and is not in it.
  };

  std::vector<Change> changes;
};

// Read access to ordered keys, which sees every batch that has been written.
class View {
 public:
  // Returns whether to go on.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  virtual ~View() = default;

  virtual Result<std::optional<std::string>> Get(std::string_view key) const = 0;

  // Visits the keys in [from, until), in order.
  virtual Result<void> Scan(std::string_view from, std::string_view until,
                            const Visitor& visit) const = 0;
};

// Some keys as they were at one moment. Each call visits the keys that no earlier call has visited.
using FrozenRange = std::function<Result<void>(const View::Visitor& visit)>;

}  // namespace bulkhead::storage
