#pragma once

// What one caller may read and store in one session. Used on the loop only, and possibly after the
// caller's connection has closed or the session has gone.

#include <cstdint>
#include <optional>
#include <string>

#include "base/result.h"
#include "broker/loop/task.h"
#include "protocol/wire/messages.h"

namespace bulkhead::artifacts {

struct Artifact {
  std::string ref;
  wire::ArtifactKind kind = wire::ArtifactKind::kFile;
  uint64_t size = 0;  // What an attachment shows: for a tree, the sum of its files.
  uint64_t cost = 0;  // What it counts toward limits.artifacts, once in each session.
};

class CallerGrants {
 public:
  virtual ~CallerGrants() = default;

  // Nothing unless the caller is granted it. `cost` need not be set.
  virtual std::optional<Artifact> Find(const std::string& ref) = 0;

  // Makes the session refer to a stored artifact, and grants it to the caller. Returns when that is
  // as durable as the session promises.
  virtual Task<Result<void>> Record(Artifact artifact) = 0;

  // limits.artifacts less the cost of what the session has recorded. The service takes off the
  // unfinished uploads of all callers with the same session().
  virtual uint64_t Room() = 0;
  virtual std::string session() const = 0;

  // Whether the session's durability is `disk`.
  virtual bool durable() const = 0;
  // False for the operator, and for an agent that is `local` or external.
  virtual bool sandboxed() const = 0;
};

}  // namespace bulkhead::artifacts
