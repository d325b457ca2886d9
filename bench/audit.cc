#include "bench/audit.h"

#include "bench/measures.h"

namespace bulkhead::bench {

void Audit::Record(const StreamMessage& message) {
  ++result_.received;
  if (message.payload.data != Payload(message.number)) {
    ++result_.corrupted;
    return;
  }
  Stream& stream = streams_[message.stream];
  if (stream.seen.size() <= message.number) stream.seen.resize(message.number + 1);
  if (stream.seen[message.number]) {
    ++result_.duplicated;
    return;
  }
  stream.seen[message.number] = true;
  if (!message.route) {
    ++result_.redelivered;
  } else if (uint64_t& highest = stream.highest[*message.route]; message.number < highest) {
    ++result_.reordered;
  } else {
    highest = message.number;
  }
}

AuditResult Audit::Finish(const std::map<std::string, uint64_t>& acknowledged) const {
  AuditResult findings = result_;
  for (const auto& [name, count] : acknowledged) {
    findings.lost += count;
    const auto stream = streams_.find(name);
    if (stream == streams_.end()) continue;
    const std::vector<bool>& seen = stream->second.seen;
    for (uint64_t number = 0; number < count && number < seen.size(); ++number) {
      if (seen[number]) --findings.lost;
    }
  }
  return findings;
}

}  // namespace bulkhead::bench
