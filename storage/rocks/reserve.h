#pragma once

#include <cstdint>
#include <filesystem>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::storage {

// The file RESERVE, which holds the room that it takes to open a store and to erase from it.
class Reserve {
 public:
  static Result<Reserve> Open(const std::filesystem::path& folder);

  // What it holds when whole: 32 MiB, or less on a small disk.
  uint64_t size() const { return size_; }

  // Whether the disk could not hold the reserve twice over.
  bool IsDiskNearlyFull() const;

  void Release();
  // Takes back as much as there is room for. While over half is left, it gives up a little for
  // the few writes that stop a session.
  void Take();

 private:
  Reserve(Fd file, uint64_t size) : file_(std::move(file)), size_(size) {}

  // What is free, and what the reserve holds.
  uint64_t Room() const;

  Fd file_;
  uint64_t size_;
};

}  // namespace bulkhead::storage
