#pragma once

#include <memory>
#include <string>

#include "bench/measures.h"

namespace bulkhead::bench {

// One way to get a request from one process to another through a third, and its reply back.
class Contender {
 public:
  virtual ~Contender() = default;

  virtual std::string name() const = 0;
  // Makes `count` round trips, one after another, with the payloads from number `first` on.
  virtual Result<Latencies> Run(uint64_t first, uint64_t count) = 0;
};

// The least that any broker could do: an epoll loop that copies bytes between two Unix sockets.
// It forks, so call it before any thread starts.
Result<std::unique_ptr<Contender>> StartFloor();

}  // namespace bulkhead::bench
