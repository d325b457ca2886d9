#pragma once

#include <map>

#include "storage/view.h"

namespace bulkhead::storage {

// A store in a map, for tests of what lies above the database.
class MemoryStore : public View {
 public:
  void Write(const Batch& batch) {
    for (const auto& [kind, key, value] : batch.changes) {
      if (kind == Batch::Kind::kPut) rows[key] = value;
      if (kind == Batch::Kind::kErase) rows.erase(key);
      if (kind == Batch::Kind::kEraseRange)
        rows.erase(rows.lower_bound(key), rows.lower_bound(value));
    }
  }

  Result<std::optional<std::string>> Get(std::string_view key) const override {
    if (failure) return *failure;
    const auto found = rows.find(key);
    return found == rows.end() ? std::nullopt : std::optional(found->second);
  }

  Result<void> Scan(std::string_view from, std::string_view until,
                    const Visitor& visit) const override {
    if (failure) return *failure;
    auto row = rows.lower_bound(from);
    while (row != rows.end() && row->first < until && visit(row->first, row->second)) ++row;
    return {};
  }

  std::map<std::string, std::string, std::less<>> rows;
  std::optional<Error> failure;
};

}  // namespace bulkhead::storage
