#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>

#include "base/units.h"

namespace bulkhead::imports {

// What every import is given. An import blocks, and may run on any thread.
struct ImportJob {
  // An empty folder, made if it is missing, that nobody else can reach meanwhile. After a failure
  // the caller removes what is in it.
  std::filesystem::path into;
  // Who owns `into` and all that is put there. Only root can name another user than itself.
  uid_t uid = 0;
  gid_t gid = 0;
  std::filesystem::path home;  // $BULKHEAD_HOME, which is left out of any folder that is copied.

  uint64_t max_size = 32 * kGiB;  // Of all the files that are written.
  uint64_t max_entries = 4'000'000;

  std::stop_token stop;  // A request soon ends the import with kCancelled.
  // Told a printable line at each stage and about once a second, on the import's thread. May be
  // empty.
  std::function<void(const std::string& line)> progress;
};

}  // namespace bulkhead::imports
