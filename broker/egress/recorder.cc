#include "broker/egress/recorder.h"

#include <algorithm>
#include <utility>

namespace bulkhead::egress {
namespace {

constexpr std::chrono::seconds kFlushDelay{1};

}  // namespace

Recorder::Recorder(Loop& loop, const GatewayOptions& options)
    : options_(options),
      connections_{.left = options.bounds.event_burst},
      denials_{.left = options.bounds.event_burst},
      flush_(loop) {}

bool Recorder::AdmitConnection() { return Take(connections_); }

void Recorder::Record(const NetworkEvent& event) const {
  if (!stopped_ && options_.record) options_.record(event);
}

void Recorder::Deny(const std::string& to, const std::string& why) {
  if (Take(denials_)) Record(core::Denied{options_.instance, to, why});
}

void Recorder::Charge(const std::string& service, uint64_t tokens) const {
  if (!stopped_ && options_.metered) options_.metered(service, tokens);
}

void Recorder::Flush() {
  flush_.Cancel();
  if (connections_.refused + denials_.refused == 0) return;
  Record(Unrecorded{options_.instance, std::exchange(connections_.refused, 0),
                    std::exchange(denials_.refused, 0)});
}

void Recorder::Stop() { stopped_ = true; }

bool Recorder::Take(Allowance& allowance) {
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> passed = now - std::exchange(allowance.at, now);
  allowance.left = std::min(options_.bounds.event_burst,
                            allowance.left + passed.count() * options_.bounds.events_per_second);
  if (allowance.left >= 1) {
    allowance.left -= 1;
    return true;
  }
  ++allowance.refused;
  if (!flush_.armed()) flush_.Set(kFlushDelay, [this] { Flush(); });
  return false;
}

}  // namespace bulkhead::egress
