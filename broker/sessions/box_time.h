#pragma once

// For how long each instance of a session has had rented boxes, in lives that have ended.

#include <map>
#include <string>

#include "base/path.h"
#include "base/time.h"
#include "protocol/control/reports.h"

namespace bulkhead::sessions {

class BoxTime {
 public:
  explicit BoxTime(fs::path file);

  void Add(const std::string& instance, Duration time);
  // Adds to the rows, which have the time of their present lives, and sums them up.
  void Describe(core::SessionInfo& info) const;

 private:
  struct Times {
    std::map<std::string, Duration> instances;

    BH_FIELDS(instances)
  };

  fs::path file_;
  Times times_;
};

}  // namespace bulkhead::sessions
