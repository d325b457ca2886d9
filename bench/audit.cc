#include "bench/audit.h"

#include "bench/measures.h"

namespace bulkhead::bench {

void Audit::Record(const Parcel& parcel) {
  ++findings_.received;
  if (parcel.payload.data != Payload(parcel.number)) {
    ++findings_.corrupted;
    return;
  }
  Stream& stream = streams_[parcel.stream];
  if (stream.seen.size() <= parcel.number) stream.seen.resize(parcel.number + 1);
  if (stream.seen[parcel.number]) {
    ++findings_.duplicated;
    return;
  }
  stream.seen[parcel.number] = true;
  if (!parcel.route) {
    ++findings_.redelivered;
  } else if (uint64_t& highest = stream.highest[*parcel.route]; parcel.number < highest) {
    ++findings_.reordered;
  } else {
    highest = parcel.number;
  }
}

AuditResult Audit::Conclude(const std::map<std::string, uint64_t>& acknowledged) const {
  AuditResult findings = findings_;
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
