#pragma once

#include <map>
#include <set>

#include "broker/gate/listener.h"
#include "broker/host/facilities.h"
#include "broker/host/record.h"

namespace bulkhead::host {

class HostedSession;

// The sandboxes of one session, each with its socket. It carries out the core's orders, and tells
// the core how each life ended.
class Lives {
 public:
  Lives(Facilities& facilities, HostedSession& session);
  ~Lives();

  // After the core is loaded: adopts the lives that it knows, and clears away all else.
  void Reconcile();
  void Obey(const core::Order& order);

  // Starts an idle sandbox over a volume whose agent is not running, or over a new one. The core
  // knows nothing of it.
  core::LifeId Visit(const core::Place& place);
  void Kill(core::LifeId life);
  void KillAll();
  Result<std::unique_ptr<sandbox::Exec>> Run(core::LifeId life, std::vector<std::string> argv);

  std::optional<int32_t> PidOf(core::LifeId life) const;
  bool IsStarting(core::LifeId life) const;
  // Nothing runs, and nothing is being cleared away.
  bool AreAllGone() const { return running_.empty() && chores_ == 0; }
  // Why a sandbox could not be made, if one could not since the last call.
  std::optional<Error> TakeSandboxFailure() {
    return std::exchange(sandbox_failure_, std::nullopt);
  }

  const std::map<std::string, std::shared_ptr<sandbox::OutputLog>>& logs() const { return logs_; }

 private:
  struct Running {
    core::Place place;
    bool adopted = false;
    bool started = false;
    bool killed = false;
    bool owns_volume = false;  // A visit whose volume was made for it.
    std::unique_ptr<gate::Listener> listener;
    std::unique_ptr<sandbox::Life> life;    // Nothing until it is launched.
    std::optional<sandbox::Ending> ending;  // Once all that it sent has been read.
  };

  std::filesystem::path FolderOf(core::LifeId life) const;
  std::shared_ptr<sandbox::OutputLog> LogOf(const std::string& instance);
  sandbox::LifeSpec SpecOf(const core::Place& place);
  Result<void> Listen(Running& running);
  void Launch(Running& running);
  void LaunchWaiting();
  void NoteEnded(core::LifeId life, sandbox::Ending ending);
  bool AwaitsAdoption();
  void ReportEndings();
  void Clear(const std::filesystem::path& life_folder, bool is_stale);
  void RemoveVolume(const std::string& volume);
  void FinishChore();

  Facilities& facilities_;
  HostedSession& session_;
  std::map<core::LifeId, Running> running_;
  std::map<std::string, std::shared_ptr<sandbox::OutputLog>> logs_;
  uint32_t visits_ = 0;
  size_t chores_ = 0;
  size_t stale_folders_ = 0;  // A new life may have the number of one.
  bool adopting_ = false;
  std::optional<Error> sandbox_failure_;
};

}  // namespace bulkhead::host
