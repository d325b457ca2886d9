#pragma once

// The shell around a session's core::LifeTable. It carries out the table's orders, and tells the
// table what the boxes report. It decides nothing.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/path.h"
#include "broker/core/life_table.h"
#include "broker/sessions/box_time.h"
#include "broker/sessions/running_sandbox.h"

namespace bulkhead::sessions {

// Keeps a visit open, or a session frozen for a snapshot, until it is destroyed.
class [[nodiscard]] Reservation {
 public:
  Reservation(std::weak_ptr<HostedSession> session, core::LifeTableCommand release)
      : session_(std::move(session)), release_(std::move(release)) {}
  Reservation(Reservation&&) noexcept = default;
  ~Reservation();

 private:
  std::weak_ptr<HostedSession> session_;
  core::LifeTableCommand release_;
};

class Lives {
 public:
  struct EnteredBox {
    sandbox::Box* box = nullptr;       // Good until the caller's next co_await.
    std::optional<Reservation> visit;  // Nothing in the box of an agent that runs.
  };

  Lives(const LifeServices& services, HostedSession& session);

  const core::LifeTable& table() const { return table_; }
  // Gives the table a command, and carries out all that follows from it.
  void Apply(core::LifeTableCommand command);
  // First of all after the session's core is loaded: shows the table what is on the disk.
  void Load();
  bool IsAtRest() const { return table_.IsAtRest() && tasks_.empty(); }
  std::optional<Error> TakeSandboxFailure() { return table_.TakeSandboxFailure(); }

  // Gives the box of the life that uses a volume, or else that of a visit to the volume.
  Task<Result<EnteredBox>> Enter(core::InstanceRef place);
  // Connects to a server in the box of an instance that runs.
  void Dial(const std::string& instance, uint16_t port, std::function<void(Result<Fd>)> done);
  // See core::BeginSnapshotFreeze. Only the holder of the claim on the session's name may call it.
  Reservation BeginSnapshotFreeze(bool refuses_remote_files);

  sandbox::Box* BoxOf(core::LifeId life) const;  // Null if the life has none.
  bool IsDraining(core::LifeId life) const;      // As in RunningSandbox.
  void Describe(core::SessionInfo& info) const;
  // Fills in what has to be measured.
  Task<> AddUsage(core::SessionInfo& info);
  void MeterCpu();
  void UpdateNetworks();

  // Once the session has stopped: has its providers destroy whatever of ours no life has.
  void SweepBoxes() { tasks_.Spawn(Sweep()); }
  // What the last sweep could not clear away.
  std::optional<std::vector<std::string>> TakeLeftovers() { return std::exchange(unswept_, {}); }

  std::shared_ptr<sandbox::OutputLog> LogOf(const std::string& instance);
  const std::map<std::string, std::shared_ptr<sandbox::OutputLog>>& logs() const { return logs_; }
  // The folder of the template cache, on whose layers the volumes stand.
  const fs::path& layers() const { return services_.templates.folder(); }

 private:
  void CarryOut(const core::SandboxOrder& order);
  void AwaitAbsentCallers(core::LifeId life);
  sandbox::Box* Open(core::LifeId life);
  Task<> Clear(core::LifeId life);
  Task<> EmptyVolume(std::string volume);
  Task<> RemoveVolume(std::string volume);
  Task<> CheckVolume(std::string volume);
  Task<> Sweep();

  const LifeServices& services_;
  HostedSession& session_;
  core::LifeTable table_;
  std::deque<core::LifeTableCommand> commands_;  // The first is being carried out.
  std::map<core::LifeId, RunningSandbox> sandboxes_;
  // Processes in remote boxes that held something when the session was loaded.
  std::multimap<core::LifeId, uint32_t> absent_callers_;
  uint64_t visitors_ = 0;
  std::map<std::string, std::shared_ptr<sandbox::OutputLog>> logs_;
  BoxTime box_time_;
  std::optional<std::vector<std::string>> unswept_;
  WorkQueue volume_checks_{services_.loop, 1};  // So that an agent cannot take every thread.
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
