#pragma once

// Passes one life's events on at a bounded rate, and counts the rest. Connections and denials have
// an allowance each, so that a flood of one cannot hide the other.

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "broker/egress/gateway.h"

namespace bulkhead::egress {

class Recorder {
 public:
  // `options` must outlast it.
  Recorder(Loop& loop, const GatewayOptions& options)
      : options_(options),
        connections_{.left = options.bounds.event_burst},
        denials_{.left = options.bounds.event_burst},
        flush_(loop) {}

  // Whether the events of one more connection may be recorded.
  bool AdmitConnection() { return Take(connections_); }
  void Record(const NetworkEvent& event) const {
    if (!stopped_ && options_.record) options_.record(event);
  }

  void Deny(const std::string& to, const std::string& why) {
    if (Take(denials_)) Record(core::Denied{options_.instance, to, why});
  }

  // Charges are all passed on, however fast they come.
  void Charge(const std::string& service, uint64_t tokens) const {
    if (!stopped_ && options_.metered) options_.metered(service, tokens);
  }

  // Records how many were left out.
  void Flush() {
    flush_.Cancel();
    if (connections_.refused + denials_.refused == 0) return;
    Record(Unrecorded{options_.instance, std::exchange(connections_.refused, 0),
                      std::exchange(denials_.refused, 0)});
  }

  // Records nothing from now on.
  void Stop() { stopped_ = true; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::seconds kFlushDelay{1};

  struct Allowance {
    double left = 0;
    Clock::time_point at = Clock::now();
    uint64_t refused = 0;
  };

  bool Take(Allowance& allowance) {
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

  const GatewayOptions& options_;
  Allowance connections_;
  Allowance denials_;
  Timer flush_;
  bool stopped_ = false;
};

}  // namespace bulkhead::egress
