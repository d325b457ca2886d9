#pragma once

// Lets a command clean up after Ctrl-C, SIGTERM or SIGHUP.

#include <functional>

#include "base/result.h"

namespace bulkhead::cli {

// After Catch, these signals make `fd` readable instead of ending the process. Only a second Ctrl-C
// ends it at once.
class Interruption {
 public:
  static Result<Interruption> Catch();

  int fd() const { return happened_; }
  bool Happened() const;

  // Does `work`. If a signal comes meanwhile, another thread calls `clean_up` and exits with 1.
  Result<void> ExitDuring(const std::function<Result<void>()>& work,
                          const std::function<void()>& clean_up) const;

 private:
  explicit Interruption(int happened) : happened_(happened) {}

  int happened_;  // Open until the process ends.
};

}  // namespace bulkhead::cli
