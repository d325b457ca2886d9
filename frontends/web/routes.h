#pragma once

#include "frontends/web/exchange.h"
#include "frontends/web/site.h"

namespace bulkhead::web {

// Answers a request to the API whose token is good. `scope` is nothing for the administrator's.
Result<void> ServeApi(Site& site, Exchange& exchange, const Target& target,
                      const std::optional<Scope>& scope);

}  // namespace bulkhead::web
