#pragma once

#include <unordered_map>

#include "broker/artifacts/service.h"
#include "broker/core/session.h"
#include "broker/gate/connection.h"
#include "broker/home/config.h"
#include "broker/home/home.h"
#include "broker/sandboxes/cgroups/enclosures.h"
#include "broker/sandboxes/providers/boxes.h"
#include "broker/sandboxes/sandboxes.h"
#include "broker/sandboxes/templates/templates.h"
#include "broker/sessions/shortage.h"
#include "broker/sessions/steady_clock.h"
#include "broker/sessions/store.h"

namespace bulkhead::sessions {

class CallConnection;

// What all the sessions of a broker share.
struct Facilities {
  Loop& loop;
  const Home& home;
  const Config& config;
  Store& store;
  sandbox::Sandboxes& sandboxes;
  cgroups::Enclosures& enclosures;
  templates::Templates& templates;
  artifacts::ArtifactService& artifacts;
  providers::Boxes& boxes;

  bool resumes_sessions = false;  // After a logout or a reboot.
  SteadyClock clock{home.root() / "clock"};
  Shortages shortages{home.root(), enclosures};
  std::unordered_map<core::ConnectionId, CallConnection*> lines;
  uint64_t lines_opened = 0;
};

}  // namespace bulkhead::sessions
