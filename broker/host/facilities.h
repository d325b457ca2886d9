#pragma once

#include <unordered_map>

#include "broker/artifacts/service.h"
#include "broker/core/session.h"
#include "broker/gate/connection.h"
#include "broker/home/config.h"
#include "broker/home/home.h"
#include "broker/host/shortage.h"
#include "broker/host/steady_clock.h"
#include "broker/host/store.h"
#include "broker/limits/enclosures.h"
#include "broker/plugins/boxes.h"
#include "broker/sandbox/sandboxes.h"
#include "broker/templates/templates.h"

namespace bulkhead::host {

class Line;

// What all the sessions of a broker share.
struct Facilities {
  Loop& loop;
  const Home& home;
  const Config& config;
  Store& store;
  sandbox::Sandboxes& sandboxes;
  limits::Enclosures& enclosures;
  templates::Templates& templates;
  artifacts::Service& artifacts;
  plugins::Boxes& boxes;

  bool resumes_sessions = false;  // After a logout or a reboot.
  SteadyClock clock{home.root() / "clock"};
  Shortages shortages{home.root(), enclosures};
  std::unordered_map<core::ConnectionId, Line*> lines;
  uint64_t lines_opened = 0;
};

}  // namespace bulkhead::host
