#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace bulkhead::control {

// The `up` and `template build` calls under way. A bake may take an hour, so `rm` and `shutdown`
// call these off instead of waiting.
class Preparations {
 public:
  struct Entry {
    std::string session;  // Empty for none.
    std::optional<Error> called_off;
    std::function<void(const Error&)> cancel;  // Set while something has to be cancelled.
  };

  // It is under way for as long as it has an owner.
  std::shared_ptr<Entry> Begin(std::string session);
  // Those for one session, or all.
  void CallOff(const std::optional<std::string>& session, const Error& why);

 private:
  std::vector<std::weak_ptr<Entry>> all_;
};

using PendingStart = std::shared_ptr<Preparations::Entry>;

}  // namespace bulkhead::control
