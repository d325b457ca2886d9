#pragma once

#include "frontends/web/exchange.h"
#include "frontends/web/site.h"

namespace bulkhead::web {

// Answers a request to the API whose token is good. `scope` is nothing for the administrator's.
Result<void> ServeApi(Site& site, HttpExchange& exchange, const Target& target,
                      const std::optional<TokenScope>& scope);

}  // namespace bulkhead::web
