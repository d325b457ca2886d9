#pragma once

// The timed loops. Every contender's C++ clients run the same ones, over their own library.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/wire/fields.h"

namespace bulkhead::bench {

// What one client does in one turn.
struct ClientOrder {
  uint64_t first = 0;  // The number of its first payload.
  uint64_t count = 0;
  uint64_t size = 0;     // Of a payload; at least kSmallestBody.
  uint64_t rate = 0;     // Asks a second, or 0 for each as soon as the last is answered.
  uint64_t batch = 1;    // Jobs that are sent, or taken, at once.
  int64_t delay_ns = 0;  // Before a sender begins.
  bool step = false;     // A sender of Bulkhead's makes each batch one atomic step.

  BH_FIELDS(first, count, size, rate, batch, delay_ns, step)
};

struct ClientResult {
  std::vector<int64_t> nanoseconds;  // Of each ask.
  int64_t cpu_ns = 0;                // An asker's includes its echo's.
  uint64_t checksum = 0;             // Of the jobs that were sent or taken, in any order.

  BH_FIELDS(nanoseconds, cpu_ns, checksum)
};

inline constexpr uint64_t kSmallestBody = 8;

// Bytes that start with their number, and do not compress.
std::string NumberedPayload(uint64_t number, size_t size);

// What an echo replies: the request, or to an empty one its own CPU time in nanoseconds.
std::string EchoOf(std::string_view request);

// Sends a request and gives its reply.
using AskOnce = std::function<Result<std::string>(const std::string& request)>;
// Returns once the broker has acknowledged them all.
using SendBatch = std::function<Result<void>(const std::vector<std::string>& jobs)>;
// Acknowledges the jobs that it gave last, and gives from one to `most` more. For a `most` of 0
// it gives none, and returns once the broker has confirmed the acknowledgements.
using TakeBatch = std::function<Result<std::vector<std::string>>(uint32_t most)>;

// With a rate, an ask is timed from when it was due, however late the ones before made it.
Result<ClientResult> TimeAsks(const ClientOrder& order, const AskOnce& ask);
Result<ClientResult> SendJobs(const ClientOrder& order, const SendBatch& send);
Result<ClientResult> TakeJobs(const ClientOrder& order, const TakeBatch& take);

}  // namespace bulkhead::bench
