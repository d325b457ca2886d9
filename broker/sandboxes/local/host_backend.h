#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agentlink/supervisor/warden.h"
#include "base/process.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

// The warden that a life's folder names, which may have ended since.
std::optional<ProcessId> WardenOf(const LifeFolder& folder);

// A back end whose boxes are processes of this host, each under a warden.
class HostBackend : public Backend {
 public:
  HostBackend(Loop& loop, SandboxesOptions options) : loop_(loop), options_(std::move(options)) {}

  void Create(const LifeSpec& spec, std::function<void(Result<std::unique_ptr<Box>>)> done) final;
  void Adopt(const LifeFolder& folder, std::function<void(std::unique_ptr<Box>)> done) final;

  // Turns what a failed start printed into its cause and the fix.
  virtual std::string Explain(const std::string& printed) const = 0;

 protected:
  const SandboxesOptions& options() const { return options_; }

  // Prepares the volume, and says what the warden is to run. Several may run at once, off the loop.
  virtual Result<supervisor::WardenPlan> Prepare(const LifeSpec& spec) = 0;

 private:
  Loop& loop_;
  SandboxesOptions options_;
};

}  // namespace bulkhead::sandbox
