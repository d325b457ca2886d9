#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "base/result.h"
#include "broker/loop/loop.h"

namespace bulkhead::providers {

// What accounts and leases share. Their files are apart from any session's, since a box that could
// not be destroyed outlasts its session.
struct LeaseFiles {
  std::filesystem::path accounts() const { return folder / "accounts"; }
  std::filesystem::path leases() const { return folder / "leases"; }
  std::string prefix() const { return "bh-" + owner + '-'; }  // Of our boxes' names.

  Loop& loop;
  std::filesystem::path folder;
  std::filesystem::path programs;
  std::function<void(const std::string&)> report;  // Of a failure that nobody waits for.
  std::string owner;
};

}  // namespace bulkhead::providers
