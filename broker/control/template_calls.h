#pragma once

#include <memory>
#include <variant>

#include "broker/control/broker.h"
#include "broker/control/pending_work.h"
#include "protocol/control/template_calls.h"

namespace bulkhead::control {

using TemplateCommand = std::variant<templates::Build, templates::List, templates::Remove>;

// An error is the answer; otherwise `respond` has been called, or will be.
Result<void> ServeTemplateCommand(Broker& broker, TemplateCommand command,
                                  const std::shared_ptr<PendingWork>& errands,
                                  const Responder& respond);

}  // namespace bulkhead::control
