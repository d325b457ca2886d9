// The check that a message to a topic still has a reader, which sends and approvals share.
#pragma once

#include "base/format.h"
#include "broker/core/roster.h"

namespace bulkhead::core {

// Fails if the topic has readers in the topology, and all of them have exited for good. A topic
// that has none there is only for the trace.
inline Result<void> CheckReadersLeft(const Roster& roster, const PolicyNode& topic) {
  std::optional<MailboxClosure> closure;
  for (const PolicyNode* reader : topic.targets) {
    closure = roster.ClosureOf(reader->name);
    if (!closure) return {};
  }
  if (!closure) return {};
  return Fail(Code::kGone, "nobody is left to read {}: {}", topic.name, *closure->finding.error);
}

}  // namespace bulkhead::core
