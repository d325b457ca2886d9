#include "broker/host/lives.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/host/hosted_session.h"
#include "broker/host/line.h"
#include "broker/host/log.h"

namespace bulkhead::host {
namespace {

using core::LifeId;
using sandbox::Cause;

constexpr size_t kMostUnsent = 64 * kMiB;
// Visits have numbers that no life reaches.
constexpr uint64_t kFirstVisit = uint64_t{1} << 62;

bool IsVisit(LifeId life) { return static_cast<uint64_t>(life) >= kFirstVisit; }

core::Ending ForCore(const sandbox::Ending& ending) {
  core::Ending result{.how = ending.Describe(), .lost = ending.cause == Cause::kLost};
  if (ending.cause == Cause::kExited) result.exit_code = ending.number;
  if (ending.cause == Cause::kSignalled) result.signal = ending.number;
  return result;
}

// The calls of one life.
class AgentLine : public Line {
 public:
  AgentLine(Facilities& facilities, gate::Connection& connection,
            std::weak_ptr<HostedSession> session, LifeId life)
      : Line(facilities, connection), session_(std::move(session)), life_(life) {}

 private:
  void OnCall(const Request& request) override {
    if (request.session) {
      return Refuse(request, {Code::kUnsupported, "an agent's socket is its session; name none"});
    }
    if (const auto session = session_.lock()) Dispatch(session, life_, request);
  }

  std::weak_ptr<HostedSession> session_;
  LifeId life_;
};

}  // namespace

Lives::Lives(Facilities& facilities, HostedSession& session)
    : facilities_(facilities), session_(session) {
  for (const std::string& instance : ListFolder(session_.folder().logs())) LogOf(instance);
}

Lives::~Lives() = default;

std::filesystem::path Lives::FolderOf(LifeId life) const {
  return session_.folder().lives() / std::to_string(static_cast<uint64_t>(life));
}

std::shared_ptr<sandbox::OutputLog> Lives::LogOf(const std::string& instance) {
  std::shared_ptr<sandbox::OutputLog>& log = logs_[instance];
  if (!log) {
    log = std::make_shared<sandbox::OutputLog>(session_.folder().logs() / instance,
                                               facilities_.config.limits.output);
    log->OnAppend([this] { session_.Notify(); });
  }
  return log;
}

sandbox::LifeSpec Lives::SpecOf(const core::Place& place) {
  const std::string name(core::AgentOf(place.instance));
  sandbox::LifeSpec spec{.session = session_.name(),
                         .instance = place.instance,
                         .number = static_cast<uint64_t>(place.life),
                         .folder = FolderOf(place.life),
                         .volume = session_.folder().volumes() / place.volume};
  // It may have left the topology, and is then adopted only to be killed.
  if (const topologies::Agent* agent = session_.FindAgent(name)) spec.agent = *agent;
  if (const auto seed = session_.record().seeds.find(name); seed != session_.record().seeds.end()) {
    spec.seed = {session_.folder().seeds() / seed->second, seed->second};
  }
  if (IsVisit(place.life)) {
    spec.agent.run.clear();
  } else {
    spec.log = LogOf(place.instance);
  }
  return spec;
}

Result<void> Lives::Listen(Running& running) {
  const LifeId life = running.place.life;
  const Limits& limits = facilities_.config.limits;
  BH_ASSIGN(std::filesystem::path path, sandbox::PrepareAgentSocket(FolderOf(life)));
  const auto make_line = [this, life](gate::Connection& connection) {
    return std::make_unique<AgentLine>(facilities_, connection, session_.weak_from_this(), life);
  };
  BH_ASSIGN(running.listener,
            gate::Listener::Open(facilities_.loop,
                                 {std::move(path), 0666, limits.frame(), limits.connections,
                                  std::max(kMostUnsent, 4 * limits.frame()), make_line}));
  return {};
}

void Lives::Launch(Running& running) {
  const LifeId life = running.place.life;
  if (const Result<void> listening = Listen(running); !listening) {
    LogError(Format("{}: {}", session_.name(), listening.error().message));
    if (!running.adopted) {
      running.ending = {Cause::kNoSandbox, 0, listening.error().message};
      return facilities_.loop.Post(
          [session = session_.shared_from_this(), this] { ReportEndings(); });
    }
    running.killed = true;
  }
  sandbox::LifeEvents events{
      .started =
          [this, life] {
            running_.at(life).started = true;
            if (adopting_) ReportEndings();
            session_.Notify();
          },
      .ended = [this, life](const sandbox::Ending& ending) { NoteEnded(life, ending); }};
  sandbox::Sandboxes& sandboxes = facilities_.sandboxes;
  running.life = running.adopted ? sandboxes.Adopt(SpecOf(running.place), std::move(events))
                                 : sandboxes.Start(SpecOf(running.place), std::move(events));
  if (running.killed) running.life->Kill();
}

void Lives::LaunchWaiting() {
  if (stale_folders_ > 0 || adopting_) return;
  for (auto& [life, running] : running_) {
    if (!running.life && !running.ending) Launch(running);
  }
}

void Lives::Reconcile() {
  std::set<std::string> folders;
  for (std::string& name : ListFolder(session_.folder().lives())) folders.insert(std::move(name));
  std::set<LifeId> known;
  for (const core::Place& place : session_.core()->Lives()) {
    known.insert(place.life);
    if (running_.contains(place.life)) continue;
    // Without a folder, the last broker ended between storing this life and starting it.
    Running& running =
        running_[place.life] = {place, folders.contains(FolderOf(place.life).filename())};
    if (running.adopted) Launch(running);
    adopting_ |= running.adopted;
  }
  std::set<std::string> volumes = session_.core()->Volumes();
  for (const auto& [life, running] : running_) {
    folders.erase(FolderOf(life).filename());
    volumes.insert(running.place.volume);
    if (!known.contains(life) && !IsVisit(life)) Kill(life);
  }
  for (const std::string& folder : folders) Clear(session_.folder().lives() / folder, true);
  for (const std::string& volume : ListFolder(session_.folder().volumes())) {
    if (volume.find(core::kPassingVolumeMark) != std::string::npos && !volumes.contains(volume)) {
      RemoveVolume(volume);
    }
  }
  ReportEndings();
  LaunchWaiting();
}

void Lives::Obey(const core::Order& order) {
  switch (order.kind) {
    case core::Order::Kind::kStart: {
      const auto [entry, is_new] =
          running_.try_emplace(order.place.life, Running{order.place});
      // Otherwise it is a life whose start the store lost; its end is taken for this one's.
      if (is_new && stale_folders_ == 0) Launch(entry->second);
      return;
    }
    case core::Order::Kind::kKill:
      return Kill(order.place.life);
    case core::Order::Kind::kFreeze:
    case core::Order::Kind::kThaw:
      return;
    case core::Order::Kind::kRemoveVolume:
      return RemoveVolume(order.place.volume);
  }
}

LifeId Lives::Visit(const core::Place& place) {
  const uint64_t number = kFirstVisit | uint64_t{facilities_.store.epoch()} << 32 | ++visits_;
  Running& running = running_[LifeId{number}] = {{place.instance, LifeId{number}, place.volume}};
  if (place.volume.empty()) {
    running.place.volume = Format("{}{}{}", place.instance, core::kPassingVolumeMark, number);
    running.owns_volume = true;
  }
  Launch(running);
  return running.place.life;
}

void Lives::Kill(LifeId life) {
  const auto found = running_.find(life);
  if (found == running_.end()) return;
  found->second.killed = true;
  if (found->second.life) found->second.life->Kill();
}

void Lives::KillAll() {
  for (const auto& [life, running] : running_) Kill(life);
}

Result<std::unique_ptr<sandbox::Exec>> Lives::Run(LifeId life, std::vector<std::string> argv) {
  const auto found = running_.find(life);
  if (found == running_.end() || !found->second.life) {
    return Error{Code::kUnavailable, "the sandbox is starting or ending; try again"};
  }
  return found->second.life->Run(std::move(argv));
}

void Lives::NoteEnded(LifeId life, sandbox::Ending ending) {
  auto record = [this, life, ending = std::move(ending)] {
    Running& running = running_.at(life);
    if (ending.cause == Cause::kNeverRan && !running.killed) {
      running = {running.place};
    } else {
      running.ending = ending;
    }
    ReportEndings();
    LaunchWaiting();
  };
  const std::unique_ptr<gate::Listener>& listener = running_.at(life).listener;
  listener ? listener->Drain(std::move(record)) : record();
}

// When every lasting agent has vanished without a word, the machine was restarted. That is like
// `down`, so their mail must not become dead letters. Until it is known, no ending is reported.
bool Lives::AwaitsAdoption() {
  bool undecided = false;
  bool vanished = false;
  for (const auto& [life, running] : running_) {
    const topologies::Agent* agent = session_.FindAgent(core::AgentOf(running.place.instance));
    if (!running.adopted || running.killed) continue;
    if (running.ending ? running.ending->cause != Cause::kLost : running.started) return false;
    undecided |= !running.ending;
    vanished |= agent != nullptr && !core::IsElastic(*agent);
  }
  if (vanished && !undecided) {
    session_.core()->Stop("its sandboxes ended while no broker ran, as at a reboot", std::nullopt,
                          Now());
    session_.Commit();
  }
  return undecided;
}

void Lives::ReportEndings() {
  if (adopting_ && session_.core() != nullptr) {
    if (AwaitsAdoption()) return;
    adopting_ = false;
    LaunchWaiting();
  }
  for (auto next = running_.begin(); next != running_.end();) {
    const auto entry = next++;
    const Running& running = entry->second;
    if (!running.ending) continue;
    if (running.ending->cause == Cause::kNoSandbox && !IsVisit(entry->first)) {
      sandbox_failure_ =
          Fail(Code::kFailed, "{} {}", running.place.instance, running.ending->Describe());
    }
    if (core::Session* core = session_.core()) {
      core->LifeEnded(entry->first, ForCore(*running.ending), Now());
      session_.Commit();
    }
    // The folder has the ending, so it stays until that is stored.
    if (session_.core() == nullptr && !running.killed) continue;
    if (running.owns_volume) RemoveVolume(running.place.volume);
    Clear(FolderOf(entry->first), false);
    running_.erase(entry);
  }
  session_.Notify();
}

void Lives::Clear(const std::filesystem::path& life_folder, bool is_stale) {
  ++chores_;
  stale_folders_ += is_stale;
  facilities_.sandboxes.Reap(
      life_folder, [this, session = session_.shared_from_this(), is_stale](Result<void> reaped) {
        if (!reaped) LogError(Format("{}: {}", session->name(), reaped.error().message));
        stale_folders_ -= is_stale;
        if (is_stale) LaunchWaiting();
        FinishChore();
      });
}

void Lives::RemoveVolume(const std::string& volume) {
  ++chores_;
  facilities_.loop.Offload(
      [folder = session_.folder().volumes() / volume] {
        if (const auto removed = sandbox::RemoveTree(folder); !removed)
          LogError(removed.error().message);
      },
      [this, session = session_.shared_from_this()] { FinishChore(); });
}

void Lives::FinishChore() {
  --chores_;
  session_.Notify();
}

std::optional<int32_t> Lives::PidOf(LifeId life) const {
  const auto found = running_.find(life);
  return found == running_.end() || !found->second.life ? std::nullopt : found->second.life->pid();
}

bool Lives::IsStarting(LifeId life) const {
  const auto found = running_.find(life);
  return found != running_.end() && !found->second.started && !found->second.adopted;
}

}  // namespace bulkhead::host
