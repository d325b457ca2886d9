#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/confinement.h"

namespace bulkhead::cgroups {

// Looks again and again at something that all lives share, such as the disk, while there are lives.
class HostWatch {
 public:
  using Lives = std::vector<std::shared_ptr<Confinement>>;
  struct Report {
    Duration next{};               // Until the next look.
    std::vector<size_t> culprits;  // Indexes of the lives that are using it up.
  };
  // It blocks, off the loop, and one call runs at a time.
  using Look = std::function<Report(const Lives&)>;
  // A life is watched for as long as this is held.
  struct Member {
    std::shared_ptr<Confinement> confinement;
    std::function<void()> blamed;  // On the loop.
  };

  HostWatch(Loop& loop, Look look) : loop_(loop), look_(std::move(look)) {}

  std::shared_ptr<Member> Add(Member member);

 private:
  void LookNow();

  Loop& loop_;
  Look look_;
  std::vector<std::weak_ptr<Member>> members_;
  bool is_running_ = false;
  Timer timer_{loop_};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

// How long the fastest consumer takes to use up `room`, within bounds, and long enough that looks
// which take `cost` of CPU time use under 5% of a CPU.
Duration TimeToUseUp(uint64_t room, Duration cost);

}  // namespace bulkhead::cgroups
