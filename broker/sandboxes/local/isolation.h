#pragma once

// What differs between the two kinds of sandbox on this host, `bubblewrap` and `local`.

#include <memory>
#include <string>

#include "agentlink/supervisor/warden.h"
#include "broker/sandboxes/backend/environment.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

class Isolation {
 public:
  virtual ~Isolation() = default;

  // Prepares the volume, and says what the warden is to run. Several may run at once, off the loop.
  virtual Result<supervisor::WardenPlan> Prepare(const LifeSpec& spec) = 0;
  virtual Layout LayoutOf(const LifeSpec& spec) const = 0;
  // Turns what a failed start printed into its cause and the fix.
  virtual std::string Explain(const std::string& printed) const { return printed; }
};

// Namespaces and a seccomp filter around the host's /usr, or around an image.
std::unique_ptr<Isolation> MakeBubblewrap(const SandboxesOptions& options);

// For `sandbox: local`: the supervisor runs on the host, as the broker's user.
std::unique_ptr<Isolation> MakeNoIsolation(const SandboxesOptions& options);

}  // namespace bulkhead::sandbox
