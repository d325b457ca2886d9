#pragma once

// The one table of limits, with their defaults.

#include <cstdint>

#include "base/units.h"

namespace bulkhead {

// Each is the key of the same name under `limits` in the config file, and an error that it causes
// names that key.
struct Limits {
  uint64_t body = 1 * kMiB;
  uint64_t nesting = 64;                // Levels of lists and maps in a body.
  uint64_t mailbox_messages = 100'000;  // Queued or held; also the keys of a board.
  uint64_t mailbox_size = 256 * kMiB;   // Of the bodies in one mailbox; also the values of a board.
  uint64_t connections = 64;            // Of one agent.
  uint64_t waiting_calls = 10'000;      // Of one agent.
  uint64_t remembered_calls = 100'000;  // Outcomes that one agent's `done` marks have not passed.
  uint64_t tree_entries = 1'000'000;
  uint64_t artifacts = 32 * kGiB;  // Of one session.
  uint64_t output = 64 * kMiB;     // Kept for one agent.
  uint64_t journal = 256 * kMiB;   // Kept for one session.
  uint64_t recordings = 1 * kGiB;  // Of one session.
  uint64_t topology = 1 * kMiB;
  uint64_t agents = 10'000;  // In one topology, replicas included.

  // The largest frame that a client may send: a body and what surrounds it, or a piece of an
  // artifact.
  uint64_t frame() const { return (body > kMiB ? body : kMiB) + kMiB; }
};

}  // namespace bulkhead
