#include "broker/control/broker.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/format.h"
#include "base/path.h"
#include "base/version.h"
#include "broker/control/control_connection.h"
#include "broker/control/remove_session.h"
#include "broker/sessions/agent_connection.h"
#include "broker/sessions/log.h"
#include "broker/sessions/snapshots/snapshot.h"

namespace bulkhead::control {

Broker::Broker(Loop& loop, Options options)
    : loop_(loop),
      options_(std::move(options)),
      store_(loop, {.folder = options_.home.store(), .env = options_.env},
             [this] { outage_.Begin(); }),
      sandboxes_(
          loop,
          {.home = options_.home.root(),
           .uid = options_.config.sandbox_uid,
           .gid = options_.config.sandbox_uid,
           .max_frame = options_.config.limits.frame(),
           .machine = {.keeper = options_.on_demand ? std::optional(getppid()) : std::nullopt}},
          sessions::LogError),
      templates_(loop, sandboxes_,
                 {.home = options_.home.root(),
                  .uid = options_.config.sandbox_uid,
                  .gid = options_.config.sandbox_uid,
                  .size_limit = options_.config.template_cache,
                  .bake_timeout = options_.config.bake_timeout,
                  .uses = [this] { return TemplateUses(); }}),
      outage_(
          loop, store_, [this](const Error& why) { directory_->Unload(why); },
          [this] { return LoadSessions(); }),
      idle_timer_(loop) {}

std::vector<templates::CacheUse> Broker::TemplateUses() const {
  std::vector<templates::CacheUse> uses;
  for (const auto& [name, session] : directory_->sessions()) {
    uses.push_back({name, session->record().prepared, session->folder().volumes()});
    for (const auto& [snapshot, info] : snapshots::ListSnapshots(session->folder())) {
      uses.push_back({name, info.record.prepared, snapshot.folder.volumes()});
    }
  }
  return uses;
}

void Broker::Close() {
  if (listener_) unlink(options_.home.control_socket().c_str());
  artifacts_.reset();
  store_.Close();
}

Result<void> Broker::Start() {
  const Limits& limits = options_.config.limits;
  sandboxes_.PrepareCgroups();
  BH_TRY(store_.Open());
  BH_TRY(sandboxes_.Open());
  BH_ASSIGN(artifacts_, artifacts::ArtifactService::Open(loop_, options_.home.artifacts(), limits));
  MakeDirectory();
  ties_.emplace(loop_, *directory_, [this](const TiedSessions::Session& session) {
    tasks_.Spawn(RemoveTiedSession(session));
  });
  BH_TRY(LoadSessions());
  directory_->RemoveUnfinished();
  BH_ASSIGN(listener_,
            gate::Listener::Open(loop_, {.path = options_.home.control_socket(),
                                         .max_frame = limits.frame() + limits.topology,
                                         .make_handler =
                                             [this](gate::Connection& connection) {
                                               return std::make_unique<ControlConnection>(
                                                   *this, connection);
                                             },
                                         .on_count = [this] { NoteActivity(); }}));
  NoteActivity();
  sessions::LogInfo(Format("version {} serves {}", Version(), options_.home.root().native()));
  return {};
}

void Broker::MakeDirectory() {
  const Limits& limits = options_.config.limits;
  call_services_.emplace(
      sessions::CallServices{loop_, store_, outage_, connections_, *artifacts_, limits});
  const auto make_connection = [this](gate::Connection& connection,
                                      sessions::HostedSession& session, core::LifeId life) {
    return std::make_unique<sessions::AgentConnection>(*call_services_, shortages_, connection,
                                                       session.weak_from_this(), life);
  };
  life_services_.emplace(
      sessions::LifeServices{loop_, limits, sandboxes_, templates_, shortages_, make_connection});
  const auto make_session = [this](sessions::SessionRecord record) {
    return std::make_shared<sessions::HostedSession>(loop_, store_, connections_, clock_,
                                                     *life_services_, settings_, std::move(record),
                                                     [this] { NoteActivity(); });
  };
  directory_.emplace(loop_, store_, templates_, *artifacts_, settings_.folder, make_session);
}

Result<void> Broker::LoadSessions() {
  BH_TRY(directory_->Load());
  for (const auto& [name, session] : directory_->sessions()) ties_->Adopt(session);
  return {};
}

Result<sessions::Directory::Session> Broker::AddSession(sessions::SessionRecord record) {
  sessions::Directory::Session session = directory_->Add(std::move(record));
  ties_->Adopt(session);
  BH_TRY(session->CheckLoaded());
  return session;
}

Task<> Broker::RemoveTiedSession(sessions::Directory::Session session) {
  const Result<Remove::Answer> removed =
      co_await RemoveSession(*this, session, /*keep_unsaved=*/false);
  if (!removed) sessions::LogError(removed.error().message);
}

void Broker::NoteActivity() {
  const bool live = directory_->CountRunning() > 0;
  sandboxes_.ExpectLives(live);
  // While sessions are still being loaded, none seems to live.
  if ((live || listener_) && std::exchange(sessions_live_, live) != live) {
    const fs::path mark = options_.home.sessions_live();
    if (!live) {
      unlink(mark.c_str());
    } else if (const Result<Fd> made = bulkhead::Open(mark, O_WRONLY | O_CREAT); !made) {
      sessions::LogError(made.error().message);
    }
  }
  if (!options_.on_demand || live || !listener_ || listener_->connections() > 0) {
    return idle_timer_.Cancel();
  }
  idle_timer_.Set(options_.config.idle_exit, [this] {
    templates_.busy() || sandboxes_.busy() || ties_->any() ? NoteActivity()
                                                           : tasks_.Spawn(Shutdown(false));
  });
}

BrokerStatus::Answer Broker::Status() const {
  BrokerStatus::Answer status{getpid(), std::string(Version()), started_at_,
                              directory_->sessions().size(), directory_->CountRunning()};
  const sandbox::Sandboxes::BackendSummary summary = sandboxes_.summary();
  status.owner = summary.owner;
  status.protection = summary.protection;
  status.protection_gap = summary.protection_gap;
  if (store_.failure()) status.storage_error = store_.failure()->message;
  return status;
}

Task<> Broker::Shutdown(bool leave_running) {
  // On a full disk too, the next broker should find the sessions stopped.
  outage_.GiveUp(/*last_try=*/!leave_running);
  store_.PrepareToErase();
  shutting_down_ = true;
  if (!leave_running) {
    // The clients of these calls would otherwise start a broker, and ask again.
    pending_starts_.Cancel({}, {Code::kCancelled, "the broker was shut down"});
    std::vector<sessions::Directory::Session> stopping;
    for (const auto& [name, session] : directory_->sessions()) stopping.push_back(session);
    for (const sessions::Directory::Session& session : stopping) {
      // A session that a reboot has stopped is still for `serve` to resume.
      session->is_running() ? session->Stop("the broker was shut down")
                            : session->lives().Apply(core::KillAllLives{});
    }
    for (const sessions::Directory::Session& session : stopping) co_await session->AwaitRest();
  }
  std::ignore = co_await store_.Sync();
  loop_.Stop();
}

}  // namespace bulkhead::control
