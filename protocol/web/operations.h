#pragma once

// Every operation there is; `bulkhead web` serves those that have a route. This folder declares the
// ones that it has of its own, or in another shape than the broker's.

#include <tuple>

#include "protocol/control/operations.h"
#include "protocol/web/file_calls.h"
#include "protocol/web/message_calls.h"
#include "protocol/web/session_calls.h"

namespace bulkhead::web {

using AllOperations =
    std::tuple<control::OperatorCalls, WebSessionCalls, WebMessageCalls, WebFileCalls>;

}  // namespace bulkhead::web
