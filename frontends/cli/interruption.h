#pragma once

#include <functional>

#include "base/result.h"

namespace bulkhead::cli {

// Ctrl-C, SIGTERM and SIGHUP. From Catch on, they make `fd` readable instead of ending the process,
// which only a later Ctrl-C does.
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
