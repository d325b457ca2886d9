#pragma once

// Joins the artifact service to a session's core, which knows who may read and store what.

#include <memory>

#include "broker/artifacts/grants.h"
#include "broker/sessions/hosted_session.h"

namespace bulkhead::sessions {

// What one life, or the operator, may read and store, as the session's core has it.
std::shared_ptr<artifacts::CallerGrants> GrantsOf(const std::shared_ptr<HostedSession>& session,
                                                  core::LifeId life, Store& store);

}  // namespace bulkhead::sessions
