#include "broker/sandboxes/cgroups/enclosures.h"

#include "broker/sandboxes/cgroups/alarm.h"
#include "broker/sandboxes/cgroups/confinement.h"
#include "broker/sandboxes/cgroups/disk_watch.h"
#include "broker/sandboxes/cgroups/idle_watch.h"
#include "broker/sandboxes/cgroups/limit_check.h"
#include "broker/sandboxes/cgroups/shared_limits.h"

namespace bulkhead::cgroups {
namespace {

using Done = std::function<void(Result<void>)>;

// Runs a Confinement's work off the loop, and the watches on it.
class HostEnclosure final : public Enclosure {
 public:
  HostEnclosure(SharedLimits& grounds, const sandbox::LifeSpec& spec, CgroupRecord record,
                EnclosureEvents events)
      : grounds_(grounds),
        agent_(spec.agent),
        events_(std::move(events)),
        has_kernel_limit_(record.memory || record.processes),
        has_disk_limit_(record.disk.has_value()),
        frozen_(record.frozen),
        confinement_(std::make_shared<Confinement>(grounds.pool, sandbox::LifeFolder{spec.folder},
                                                   spec.volume, std::move(record))),
        memory_member_(grounds.host_memory.Add({confinement_, [this] { OnLargest(); }})),
        disk_member_(grounds.host_disk.Add({confinement_, [this] { OnFillingDisk(); }})) {}

  std::function<Result<sandbox::Confines>()> confine() const override {
    return [confinement = confinement_, agent = agent_] { return confinement->Confine(agent); };
  }

  void Started(int32_t supervisor) override {
    if (!alive_) return;
    supervisor_ = supervisor;
    if (has_kernel_limit_) SetAlarm();
    if (frozen_) return Freeze(nullptr);
    WatchWork();
  }

  void ResetIdleTime() override {
    if (idle_watch_) idle_watch_->ResetIdleTime();
    if (frozen_) WatchDisk();  // It may be a command, which runs.
  }

  void NoteUpload(uint64_t bytes) override { confinement_->NoteUpload(bytes); }

  void Freeze(Done done) override {
    frozen_ = true;
    disk_watch_.reset();
    idle_watch_.reset();
    Change(
        [confinement = confinement_, supervisor = supervisor_] {
          return supervisor ? confinement->Freeze(*supervisor) : Result<void>();
        },
        std::move(done));
  }

  void Thaw(Done done) override {
    if (!std::exchange(frozen_, false) && !done) return;
    Change([confinement = confinement_] { return confinement->Thaw(); }, std::move(done));
  }

  bool IsFrozen() const override { return frozen_; }

  void Measure(std::function<void(ResourceUsage)> done) override {
    grounds_.measurements.Add([confinement = confinement_] { return confinement->Measure(); },
                              std::move(done));
  }

  void MeasureCpu(std::function<void(ResourceUsage)> done) override {
    lane_.Add(
        [confinement = confinement_] { return ResourceUsage{confinement->Sample(0).cpu_seconds}; },
        std::move(done));
  }

  bool CanBeHit() const override { return has_kernel_limit_ || has_disk_limit_; }

  void Inquire(std::function<void(bool)> done) override {
    inquest_.Ask([this, alive = std::weak_ptr(alive_), done = std::move(done)](bool is_hit) {
      if (is_hit && !alive.expired()) TellHit();
      done(is_hit);
    });
  }

  void Conclude(sandbox::Ending ending, std::function<void(sandbox::Ending)> done) override {
    StopWatching();
    memory_member_.reset();
    lane_.Add(
        [confinement = confinement_, ending] {
          sandbox::Ending explained = confinement->Explain(ending);
          return std::pair(std::move(explained), confinement->Release());
        },
        [&grounds = grounds_, done = std::move(done)](auto outcome) {
          if (!outcome.second) grounds.report(outcome.second.error());
          done(std::move(outcome.first));
        });
  }

 private:
  // It stays a member until it has ended, so that no other life is ended for the same shortage.
  void OnLargest() {
    if (alive_) TellHit();
  }

  void OnFillingDisk() {
    if (events_.fills_disk) {
      if (frozen_) Freeze(nullptr);  // A command that began since then runs beside a frozen agent.
      return std::function(events_.fills_disk)();
    }
    lane_.Add(
        [confinement = confinement_] {
          confinement->NoteHit({sandbox::Cause::kDisk, 0, "it was filling the host's disk"});
          return true;
        },
        [this, alive = std::weak_ptr(alive_)](bool /*noted*/) {
          if (!alive.expired()) TellHit();
        });
  }

  // A freeze or a thaw. What it leaves is known only after the last.
  void Change(std::function<Result<void>()> change, Done done) {
    ++changes_;
    lane_.Add(
        [confinement = confinement_, change = std::move(change)] {
          Result<void> result = change();
          return std::pair(std::move(result), confinement->record().frozen);
        },
        [this, &grounds = grounds_, alive = std::weak_ptr(alive_),
         done = std::move(done)](auto outcome) {
          if (!alive.expired() && --changes_ == 0) {
            if (!outcome.first) frozen_ = outcome.second;
            WatchWork();
          }
          if (done) return done(outcome.first);
          if (!outcome.first) grounds.report(outcome.first.error());
        });
  }

  void SetAlarm() {
    lane_.Add(
        [confinement = confinement_] { return Alarm::Wires::To(confinement->record().Limited()); },
        [this, alive = std::weak_ptr(alive_)](Alarm::Wires wires) {
          if (alive.expired()) return;
          alarm_.emplace(grounds_.loop, std::move(wires), [this] { AskKernel(); });
        });
  }

  // One question at a time, however often the alarm rings.
  void AskKernel() {
    if (++questions_ > 1) return;
    lane_.Add([confinement = confinement_] { return confinement->IsHit(); },
              [this, alive = std::weak_ptr(alive_)](bool is_hit) {
                if (alive.expired()) return;
                if (is_hit) return TellHit();
                if (std::exchange(questions_, 0) > 1) AskKernel();
              });
  }

  void WatchDisk() {
    if (!supervisor_ || !has_disk_limit_ || disk_watch_) return;
    disk_watch_.emplace(grounds_, confinement_, [this] { TellHit(); });
  }

  void WatchWork() {
    if (!supervisor_ || frozen_) return;
    WatchDisk();
    if (!agent_.idle || !events_.idle || idle_watch_) return;
    const auto sample = [this, supervisor = *supervisor_](std::function<void(Activity)> done) {
      lane_.Add(
          [confinement = confinement_, supervisor] { return confinement->Sample(supervisor); },
          std::move(done));
    };
    idle_watch_.emplace(grounds_.loop,
                        IdleWatch::Options{*agent_.idle, agent_.limits.cpus.value_or(1), sample,
                                           events_.is_busy, events_.idle});
  }

  void TellHit() {
    StopWatching();
    std::exchange(events_.hit, nullptr)();
  }

  void StopWatching() {
    alive_.reset();
    alarm_.reset();
    disk_member_.reset();
    disk_watch_.reset();
    idle_watch_.reset();
    supervisor_.reset();
  }

  SharedLimits& grounds_;
  const topologies::Agent agent_;
  EnclosureEvents events_;
  const bool has_kernel_limit_;
  const bool has_disk_limit_;
  bool frozen_;
  const std::shared_ptr<Confinement> confinement_;
  std::shared_ptr<HostWatch::Member> memory_member_;
  std::shared_ptr<HostWatch::Member> disk_member_;

  WorkQueue lane_{grounds_.loop, 1};
  LimitCheck inquest_{has_disk_limit_ ? grounds_.disk_checks : lane_, confinement_};
  std::optional<int32_t> supervisor_;
  size_t changes_ = 0;
  size_t questions_ = 0;
  std::optional<Alarm> alarm_;
  std::optional<DiskWatch> disk_watch_;
  std::optional<IdleWatch> idle_watch_;
  // Reset when no event may follow.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

Enclosures::Enclosures(Loop& loop, std::function<void(const Error&)> report, const Machine& machine)
    : grounds_(std::make_unique<SharedLimits>(loop, std::move(report), machine)) {}

Enclosures::~Enclosures() = default;

void Enclosures::ExpectLives(bool expected) { grounds_->pool.Keep(expected); }

void Enclosures::Prepare() {
  grounds_->loop.Offload([this] { grounds_->pool.Prepare(); }, [] {});
}

std::optional<Protection> Enclosures::protection() const { return grounds_->pool.protection(); }

bool Enclosures::AreShortOfProcesses() const { return grounds_->pool.IsShortOfProcesses(); }

Result<void> Enclosures::Check(const topologies::Agent& agent) const {
  return grounds_->pool.controllers().Check(agent);
}

std::unique_ptr<Enclosure> Enclosures::Create(const sandbox::LifeSpec& spec,
                                              EnclosureEvents events) {
  const topologies::Resources& limits = spec.agent.limits;
  CgroupRecord record{.memory = limits.memory, .processes = limits.processes, .disk = limits.disk};
  return std::make_unique<HostEnclosure>(*grounds_, spec, std::move(record), std::move(events));
}

std::unique_ptr<Enclosure> Enclosures::Adopt(const sandbox::LifeSpec& spec,
                                             EnclosureEvents events) {
  return std::make_unique<HostEnclosure>(*grounds_, spec, CgroupRecord::Of({spec.folder}),
                                         std::move(events));
}

void Enclosures::MeasureDisk(const std::filesystem::path& volume,
                             std::function<void(ResourceUsage)> done) {
  grounds_->measurements.Add(
      [volume] {
        const Result<uint64_t> used = MeasureVolume(volume, {}, ClosedFolders::kSkip);
        return used ? ResourceUsage{.disk = *used} : ResourceUsage{};
      },
      std::move(done));
}

void Enclosures::Release(const std::filesystem::path& life_folder, std::function<void()> done) {
  WorkQueue(grounds_->loop, 1)
      .Add(
          [this, folder = sandbox::LifeFolder{life_folder}] {
            return Confinement(grounds_->pool, folder, {}, CgroupRecord::Of(folder)).Release();
          },
          [this, done = std::move(done)](const Result<void>& released) {
            if (!released) grounds_->report(released.error());
            done();
          });
}

}  // namespace bulkhead::cgroups
