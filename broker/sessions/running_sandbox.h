#pragma once

// One box with what the broker puts around it: the agent's socket and the network gateway. It is
// made for one order to create or adopt a box, and reports to its session's Lives.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/limits.h"
#include "base/process.h"
#include "broker/core/life_table_commands.h"
#include "broker/egress/gateway.h"
#include "broker/gate/listener.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/templates/templates.h"
#include "broker/sessions/box_time.h"
#include "broker/sessions/shortage.h"

namespace bulkhead::sessions {

class HostedSession;

// What the lives of all sessions use.
struct LifeServices {
  Loop& loop;
  const Limits& limits;
  sandbox::Backend& sandboxes;
  templates::Templates& templates;
  Shortages& shortages;
  // Gives the handler of a connection to a life's socket.
  std::function<std::unique_ptr<gate::FrameHandler>(gate::Connection&, HostedSession&,
                                                    core::LifeId)>
      make_connection;
};

// A process in a remote box is stored with the box's number for it, negated, as its pid, and with
// its life as its birth. So no box can speak of a process of another box's, or of this machine's.
inline bool IsRemote(const ProcessId& process) { return process.pid < 0; }

class RunningSandbox {
 public:
  RunningSandbox(const LifeServices& services, HostedSession& session, core::SandboxOrder order);

  // These carry out the core::SandboxOrder of the same name.
  void Launch();
  void Kill();
  void SetFrozen(bool frozen);
  void WatchVisitors();

  sandbox::Box* box() const { return box_.get(); }  // Null if the launch failed.
  // Whether the box has ended, and its connections are still being read.
  bool is_draining() const { return !finishing_.empty(); }
  // After the session's topology or secrets have changed.
  void UpdateNetwork();
  // Charges the CPU time that the box has used to the budgets, unless that is under way.
  void MeterCpu();
  void Describe(core::AgentInfo& info) const;
  void AddTimeTo(BoxTime& box_time) const;

 private:
  // launch.cc
  sandbox::LifeSpec MakeSpec() const;
  Result<void> Listen();
  Result<void> OpenNetwork(sandbox::LifeSpec& spec);
  Result<egress::NetworkPlan> PlanNetwork() const;
  Result<void> CreateBox(sandbox::LifeSpec spec);

  // running_sandbox.cc
  sandbox::BoxEvents Events();
  void ReportSettled(const Result<void>& result);
  bool IsBusy();
  Duration GraceAfter(const sandbox::Ending& ending);
  std::optional<std::string> ShortageBehind(const sandbox::Ending& ending);
  Task<> Finish(sandbox::Ending ending);
  Task<> MeasureAndCharge();
  void Charge(std::optional<double> cpu_seconds);

  const LifeServices& services_;
  HostedSession& session_;
  const core::SandboxOrder order_;
  const core::LifeId life_ = order_.place.life;

  std::unique_ptr<gate::Listener> listener_;
  std::unique_ptr<egress::Gateway> gateway_;
  std::unique_ptr<sandbox::Box> box_;
  uint64_t activity_ = 0;                // Messages and bytes, when IsBusy last looked.
  std::optional<std::string> shortage_;  // What the host lacked when the agent failed.
  Timer visitor_check_{services_.loop};
  TaskGroup metering_;
  TaskGroup finishing_;
};

}  // namespace bulkhead::sessions
