#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/life_cgroups.h"

namespace bulkhead::cgroups {

// Says when the kernel may have enforced a life's `memory` or `processes`.
class Alarm {
 public:
  // The descriptors that the kernel signals on.
  struct Wires {
    // Blocks.
    static Wires To(const LifeCgroups& cgroups);

    Fd epoll;
    std::vector<Fd> sources;
    bool is_complete = true;  // Otherwise there is something that must be polled.
  };

  Alarm(Loop& loop, Wires wires, std::function<void()> ring);

 private:
  void Listen();
  void Ring(Duration echo);

  Wires wires_;
  std::function<void()> ring_;
  std::optional<Watch> watch_;
  Timer timer_;
};

}  // namespace bulkhead::cgroups
