#pragma once

// Resolves the providers that a topology names, before a session is started.

#include <map>
#include <optional>
#include <string>

#include "base/path.h"
#include "broker/home/config.h"
#include "broker/sandboxes/providers/description.h"

namespace bulkhead::providers {

// Asks each provider that a topology names what it takes and can do, and joins the topology's
// options with the config file's. It runs their programs, once for each set of options, and blocks.
class Catalog final : public topologies::AbilitySource {
 public:
  // `programs` is the folder of ours; by default, that of this process's.
  explicit Catalog(Config config, fs::path programs = {});

  std::optional<topologies::Abilities> Consult(const topologies::ProviderChoice& choice,
                                               const topologies::Value& written,
                                               const topologies::Source& source) override;

  // All that it has been consulted about, and found sound.
  const Providers& providers() const { return providers_; }
  const fs::path& programs() const { return programs_; }

 private:
  using Options = std::map<std::string, wire::Body>;  // In JSON.

  std::optional<topologies::Abilities> Resolve(const topologies::ProviderChoice& choice,
                                               const topologies::Value& written,
                                               const topologies::Source& source);
  const Result<Description>& DescriptionOf(const Provider& provider);
  Result<void> ReadConfigured(const Description& description, const topologies::Source& source,
                              Provider& provider, Options& options) const;

  Config config_;
  fs::path programs_;
  std::map<std::string, Result<Description>> descriptions_;
  std::map<std::string, std::optional<topologies::Abilities>> abilities_;
  Providers providers_;
};

// The folder of this process's program.
fs::path OwnPrograms();

}  // namespace bulkhead::providers
