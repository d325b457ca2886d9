#pragma once

// A simulated machine with its boxes, and the shell that joins them to a real LifeTable. Boxes
// answer late and in any order, and every order is checked against what the machine really holds.

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "broker/core/life_table.h"
#include "tests/simulation/world/dice.h"
#include "tests/simulation/world/world.h"

namespace bulkhead::simulation {

// The kind of sandbox whose boxes are on another machine, and whose back end may be down.
inline constexpr const char* kCloud = "cloud";

class SimulatedHost {
 public:
  // The session, and the programs that run in boxes.
  class Tenant {
   public:
    virtual ~Tenant() = default;
    virtual const core::SessionView* view() const = 0;  // Null while the store is closed.
    virtual void ChangeAll(const std::vector<core::LifeEffects::ForSession>& commands) = 0;
    virtual void StartAgent(const core::InstanceRef& place) = 0;
    virtual void EndAgent(core::LifeId life, bool is_hosts_fault) = 0;
  };

  SimulatedHost(Tenant& tenant, const topologies::Topology& topology, Dice& dice, Sabotage sabotage,
                std::map<std::string, uint64_t>& counts)
      : tenant_(tenant), topology_(topology), dice_(dice), sabotage_(sabotage), counts_(counts) {}

  void Apply(core::LifeTableCommand command);
  // Lets one box, visitor or snapshot take its next step. Without `faults`, the step succeeds.
  void Step(bool faults);

  void Visit(const core::InstanceRef& place);
  void TakeSnapshot();
  void ToggleCloud() { is_cloud_down_ = !is_cloud_down_; }
  void Idle();     // One box reports that it is idle.
  void WakeAll();  // As a connection to each box would.
  void Crash();    // One box ends, by its agent's fault.
  void Vanish();   // One box is killed from outside, and leaves no ending.
  void RunShort();
  void LogOut(bool is_whole);
  void LosePower();
  void EndBroker();
  // Shows the table what the machine holds, after the session has been loaded.
  void Load(uint32_t epoch, bool is_new_broker);

  bool IsFrozen(core::LifeId life) const;
  // Whether the life's box is on another machine, where only the box can tell of a process's end.
  bool IsDeadElsewhere(core::LifeId life) const;
  // The instances whose present lives the host has ended.
  std::vector<std::string> Victims() const;
  // What is still under way, or does not match the session.
  std::optional<std::string> Unfinished() const;
  bool IsAtRest() const { return table_.IsAtRest(); }
  void RequireNoLeak() const;

 private:
  enum class BoxPhase { kComing, kRunning, kDead };
  // What the present broker has ordered of a box, or been told by it.
  struct Contact {
    bool is_adopted = false;
    bool knows_start = false;
    bool knows_end = false;
    bool is_doomed = false;
    bool is_watched = false;
    std::optional<bool> wants_frozen;
  };
  // A life's folder, with its box.
  struct FakeBox {
    core::InstanceRef place;
    std::string kind;
    std::string fallback;
    BoxPhase phase = BoxPhase::kComing;
    bool has_run = false;
    bool is_frozen = false;
    std::optional<core::BoxEnded> ending;
    std::optional<Contact> contact;
  };

  void CarryOut(const core::SandboxOrder& order);
  void Create(const core::SandboxOrder& order);
  void Open(FakeBox& box, bool is_adopted);
  void RemoveVolume(const std::string& volume);
  bool HasWork(const FakeBox& box) const;
  void StepBox(FakeBox& box, bool faults);
  void StepStart(FakeBox& box, bool faults);
  void ReportEnd(FakeBox& box);
  void StepVisitor();
  void StepSnapshot();
  void End(FakeBox& box, std::optional<core::LifeOutcome> outcome, bool is_hosts_fault = false);
  FakeBox* PickRunning();
  const topologies::Agent& DeclarationOf(const FakeBox& box) const;

  Tenant& tenant_;
  const topologies::Topology& topology_;
  Dice& dice_;
  Sabotage sabotage_;
  std::map<std::string, uint64_t>& counts_;

  std::map<core::LifeId, FakeBox> boxes_;
  std::set<std::string> volumes_;
  std::set<core::LifeId> victims_;
  bool is_cloud_down_ = false;

  // These end with the broker.
  core::LifeTable table_;
  std::deque<core::LifeTableCommand> commands_;
  std::set<core::LifeId> clearing_;
  std::map<core::VisitorId, bool> visitors_;  // Whether each has entered a visit.
  uint64_t arrivals_ = 0;
  bool is_taking_snapshot_ = false;
};

}  // namespace bulkhead::simulation
