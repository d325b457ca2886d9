#pragma once

#include <map>
#include <set>

#include "broker/sessions/record.h"
#include "broker/sessions/running_life.h"

namespace bulkhead::sessions {

// The sandboxes of one session. It carries out the core's orders, and tells the core how each life
// ended.
class Lives {
 public:
  // A visit's sandbox is killed when the last of these is dropped. Null for an agent that runs.
  using Stay = std::shared_ptr<void>;
  struct Entry {
    sandbox::Box* life = nullptr;  // Good only during the callback that is given it.
    Stay stay;
  };

  Lives(const LifeServices& services, HostedSession& session);
  ~Lives();

  // First of all after the core is loaded: tells it of the sandboxes that went meanwhile.
  void NoteVanished();
  // After the core is loaded: adopts the lives that it knows, and clears away all else.
  void Reconcile();
  void Obey(const core::LifeOrder& order);
  void KillAll();
  void UpdateNetworks();
  // Fails if a life of that agent or instance, or else of any, is in a box that cannot pause.
  Result<void> CheckPause(const std::optional<std::string>& agent) const;
  // Once the session has stopped: has its providers destroy whatever of ours no life has.
  void SweepBoxes();
  // What that could not clear away.
  std::optional<std::vector<std::string>> TakeLeftovers() { return std::exchange(leftovers_, {}); }
  // The kinds of sandbox that have run a life of the session's under this broker.
  std::set<std::string>& proven_kinds() { return proven_kinds_; }
  const BoxTime& box_time() const { return box_time_; }
  void MeterCpu();
  TaskGroup& tasks() { return tasks_; }

  // From BeginFreeze to EndFreeze no sandbox is started, killed or thawed, and no volume removed.
  void BeginFreeze() { is_still_ = true; }
  // Freezes all that can change a lasting volume. Nothing until they are frozen.
  // A life in a remote box is an error with `refuse_boxes`, and otherwise runs on.
  std::optional<Result<void>> ReachFreeze(bool refuse_boxes);
  void EndFreeze();

  // Gives, at once or later, the life that uses a volume, or else an idle sandbox over it. A place
  // without a volume gets a new one for the visit.
  void Enter(const core::InstanceRef& place, std::function<void(Result<Entry>)> done);
  // Connects to a server in the sandbox of an instance that runs.
  void Dial(const std::string& instance, uint16_t port, std::function<void(Result<Fd>)> done);

  // The folder of the template cache, on whose layers the volumes stand.
  const std::filesystem::path& layers() const { return services_.templates.folder(); }

  const LifeServices& services() const { return services_; }
  RunningLife* Find(core::LifeId life);
  // How many idle sandboxes have been made over its volumes.
  uint32_t visits_made() const { return visits_made_; }
  // Whether a sandbox has the volume, or with `root` what it has on that earlier template.
  bool IsMounted(const std::string& volume, const std::optional<std::string>& root) const;
  // Nothing runs, and nothing is being cleared away.
  bool AreAllGone() const { return running_.empty() && chores_ == 0 && !is_still_; }
  // Nothing while a life is still being frozen or thawed.
  std::optional<Result<void>> TakeFreezeResult();
  // Why a sandbox could not be made, if one could not since the last call.
  std::optional<Error> TakeSandboxFailure() {
    return std::exchange(sandbox_failure_, std::nullopt);
  }

  std::shared_ptr<sandbox::OutputLog> LogOf(const std::string& instance);
  const std::map<std::string, std::shared_ptr<sandbox::OutputLog>>& logs() const { return logs_; }

 private:
  struct Visit {
    core::LifeId life{};
    std::weak_ptr<void> stay;
    bool owns_volume = false;
    bool empties_volume = false;  // When it has ended.
  };

  RunningLife& Add(const core::InstanceRef& place, RunningLife::Kind kind);
  void Kill(core::LifeId life);
  void TryLaunch(RunningLife& running);
  void LaunchWaiting();
  std::optional<Result<Entry>> TryEnter(const core::InstanceRef& place, Stay& awaited);
  void NoteChange(core::LifeId life);
  void ReportEndings();
  void Forget(core::LifeId life);
  void ClearStale(const std::filesystem::path& life_folder);
  void Reap(const std::filesystem::path& life_folder, std::function<void()> done);
  void CheckVolume(const std::string& volume);
  void RemoveVolume(const std::string& volume);
  void EmptyVolume(const std::string& volume);

  const LifeServices& services_;
  HostedSession& session_;
  std::map<core::LifeId, RunningLife> running_;
  std::set<core::LifeId> unlaunched_;
  std::set<core::LifeId> unreported_;
  std::map<std::string, Visit> visits_;  // By volume.
  std::map<std::string, std::shared_ptr<sandbox::OutputLog>> logs_;
  WorkQueue volume_checks_{services_.loop, 1};  // So that an agent cannot take every thread.
  uint32_t visits_made_ = 0;
  size_t chores_ = 0;
  size_t stale_folders_ = 0;  // A new life may have the number or the volume of one.
  bool is_still_ = false;
  std::vector<std::function<void()>> put_off_;  // Until EndFreeze.
  std::optional<Error> sandbox_failure_;
  std::set<std::string> proven_kinds_;
  BoxTime box_time_;
  std::optional<std::vector<std::string>> leftovers_;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
