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
  // Takes back as much as there is room for.
  void Take();
  // Gives up what the disk lacks for `bytes` more, unless it would be left with less than `keep`.
  void Lend(uint64_t bytes, uint64_t keep);

 private:
  Reserve(Fd file, uint64_t size) : file_(std::move(file)), size_(size) {}

  uint64_t Free() const;
  uint64_t Held() const;

  Fd file_;
  uint64_t size_;
};

}  // namespace bulkhead::storage
