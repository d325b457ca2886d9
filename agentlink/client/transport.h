#pragma once

namespace bulkhead::agentlink {

// Carries frames to and from the broker.
class Transport {
 public:
  virtual ~Transport() = default;
};

}  // namespace bulkhead::agentlink
