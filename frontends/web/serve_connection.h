#pragma once

// The checks that every request passes before a route, a page or a preview sees it.

#include "frontends/web/exchange.h"
#include "frontends/web/site.h"

namespace bulkhead::web {

// Checks a request's Host, Origin and token, and only then has it answered. An error is the
// response, unless one has begun.
Result<void> Receive(Site& site, HttpExchange& exchange);

}  // namespace bulkhead::web
