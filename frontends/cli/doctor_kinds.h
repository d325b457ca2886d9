#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/home/config.h"
#include "topologies/model.h"

namespace bulkhead::cli {

// The providers that --sandbox names. Without it, those that the config file has options for: to
// try one may be to call a service.
Result<std::vector<topologies::ProviderChoice>> KindsToTry(const std::optional<std::string>& option,
                                                           const Config& config);

// Asks the provider for a list of boxes, with this process's keys. It makes none.
Result<void> TryKind(const topologies::ProviderChoice& choice, const Config& config);

}  // namespace bulkhead::cli
