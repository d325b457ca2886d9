#pragma once

// Fetches a registry's login from Docker's credential store, for skopeo.

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "broker/sandboxes/imports/job.h"

namespace bulkhead::imports {

// skopeo reads Docker's config.json, but not a login that it leaves to a `credsStore`. If that is
// where the login for `registry` is, this fetches it, and gives the text of a config.json that has
// it in place. `env` is for the store's helper. A helper that fails is reported through `meter`,
// since the image may be public.
Result<std::optional<std::string>> DockerConfigWithLogin(const std::string& registry,
                                                         const std::vector<std::string>& env,
                                                         ImportMeter& meter);

}  // namespace bulkhead::imports
