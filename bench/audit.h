#pragma once

// Checks that every acknowledged message arrived once, in order and intact, for the `chaos`
// benchmark.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::bench {

// One message of a stream, whose messages are numbered from 0.
struct StreamMessage {
  std::string stream;
  uint64_t number = 0;
  wire::Bytes payload;  // Payload(number).
  // Messages of one stream and route must arrive in order. One that was delivered again has no
  // route.
  std::optional<std::string> route;

  BH_FIELDS(stream, number, payload, route)
};

struct AuditResult {
  bool clean() const { return lost + duplicated + reordered + corrupted == 0; }

  uint64_t received = 0;
  uint64_t redelivered = 0;  // After a reader's death, which is no fault.
  uint64_t lost = 0;
  uint64_t duplicated = 0;
  uint64_t reordered = 0;
  uint64_t corrupted = 0;

  BH_FIELDS(received, redelivered, lost, duplicated, reordered, corrupted)
};

class Audit {
 public:
  void Record(const StreamMessage& message);
  // `acknowledged` says how many messages of each stream the broker acknowledged.
  AuditResult Finish(const std::map<std::string, uint64_t>& acknowledged) const;

 private:
  struct Stream {
    std::vector<bool> seen;
    std::map<std::string, uint64_t> highest;  // By route.
  };

  std::map<std::string, Stream> streams_;
  AuditResult result_;
};

}  // namespace bulkhead::bench
