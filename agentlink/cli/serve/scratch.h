#pragma once

// The folder in which one `serve` keeps each message's files.

#include <filesystem>

#include "base/fd.h"
#include "protocol/wire/messages.h"

namespace bulkhead::cli {

// It is in the cache folder of $HOME, which is on the agent's volume, since /tmp is small and
// /workspace is the agent's own.
class Scratch {
 public:
  // Takes the first numbered folder that no running `serve` has, so what a killed one left is
  // removed by the next.
  static Result<Scratch> Claim();

  // A new folder, with empty `in` and `out` folders. Its name differs for each attempt, in case an
  // earlier command left a process behind.
  Result<std::filesystem::path> MakeFolder(const wire::Message& message) const;
  void Clear() const;

  // Returns a path beside the folder, for what must outlast a message and this process.
  std::filesystem::path Beside(std::string_view name) const { return root_.parent_path() / name; }

 private:
  Scratch(std::filesystem::path root, Fd lock) : root_(std::move(root)), lock_(std::move(lock)) {}

  static Result<Scratch> ClaimIn(const std::filesystem::path& parent);

  std::filesystem::path root_;
  Fd lock_;
};

}  // namespace bulkhead::cli
