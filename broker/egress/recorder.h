#pragma once

// Passes one life's events on at a bounded rate, and counts the rest. Connections and denials have
// an allowance each, so that a flood of one cannot hide the other.

#include <chrono>
#include <functional>
#include <string>

#include "broker/egress/gateway.h"

namespace bulkhead::egress {

class Recorder {
 public:
  // `options` must outlast it.
  Recorder(Loop& loop, const GatewayOptions& options);

  // Whether the events of one more connection may be recorded.
  bool AdmitConnection();
  void Record(const NetworkEvent& event) const;
  void Deny(const std::string& to, const std::string& why);
  // Charges are all passed on, however fast they come.
  void Charge(const std::string& service, uint64_t tokens) const;

  // Records how many were left out.
  void Flush();
  // Records nothing from now on.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  struct Allowance {
    double left = 0;
    Clock::time_point at = Clock::now();
    uint64_t refused = 0;
  };

  bool Take(Allowance& allowance);

  const GatewayOptions& options_;
  Allowance connections_;
  Allowance denials_;
  Timer flush_;
  bool stopped_ = false;
};

}  // namespace bulkhead::egress
