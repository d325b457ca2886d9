#pragma once

// The whole broker: its store, its sessions and its control socket. Whoever makes one holds the
// home's lock.

#include <memory>

#include "broker/control/pending_starts.h"
#include "broker/control/tied_sessions.h"
#include "broker/gate/listener.h"
#include "broker/home/config.h"
#include "broker/home/home.h"
#include "broker/sandboxes/sandboxes.h"
#include "broker/sessions/call_connection.h"
#include "broker/sessions/directory.h"
#include "broker/sessions/snapshots/bundle.h"

namespace bulkhead::control {

class Broker {
 public:
  struct Options {
    Home home;
    Config config;
    bool on_demand = false;       // It stops its loop once it has had nothing to do for a while.
    rocksdb::Env* env = nullptr;  // For tests of failing disks.
  };

  Broker(Loop& loop, Options options);

  // It serves while the loop runs.
  Result<void> Start();
  // Syncs and closes what it stores, and leaves sandboxes for the next broker. Unfinished tasks of
  // the loop refer to it, so the process must then exit without destroying either.
  void Close();

  Loop& loop() { return loop_; }
  const Home& home() const { return options_.home; }
  const Config& config() const { return options_.config; }
  sessions::Store& store() { return store_; }
  sandbox::Backend& sandboxes() { return sandboxes_; }
  templates::Templates& templates() { return templates_; }
  snapshots::SharedStores snapshot_stores() const {
    return {artifacts_->blobs(), templates_.folder()};
  }
  const sessions::CallServices& call_services() const { return *call_services_; }
  sessions::Directory& directory() { return *directory_; }
  PendingStarts& pending_starts() { return pending_starts_; }
  TiedSessions& ties() { return *ties_; }
  // Its coroutines are never cancelled: the process exits without destroying the broker.
  TaskGroup& tasks() { return tasks_; }
  BrokerStatus::Answer Status() const;

  // Adds a new session to the directory. It fails, though the session stays, if that cannot be
  // loaded.
  Result<sessions::Directory::Session> AddSession(sessions::SessionRecord record);

  // Stops every session, unless they are left running, and then the loop. The coroutine that awaits
  // this still gets to run until it next waits.
  Task<> Shutdown(bool leave_running);
  bool is_shutting_down() const { return shutting_down_; }

 private:
  std::vector<templates::CacheUse> TemplateUses() const;
  void NoteActivity();
  void MakeDirectory();
  Result<void> LoadSessions();
  Task<> RemoveTiedSession(sessions::Directory::Session session);

  Loop& loop_;
  Options options_;
  Instant started_at_ = Now();
  sessions::Store store_;
  sandbox::Sandboxes sandboxes_;
  templates::Templates templates_;
  std::unique_ptr<artifacts::ArtifactService> artifacts_;
  sessions::StoreOutage outage_;
  sessions::OpenConnections connections_{store_};
  sessions::SteadyClock clock_{options_.home.root() / "clock"};
  sessions::Shortages shortages_{options_.home.root(), sandboxes_};
  sessions::SessionSettings settings_{options_.home.sessions(), options_.config.limits,
                                      options_.config.idle_replica, !options_.on_demand};
  std::optional<sessions::CallServices> call_services_;
  std::optional<sessions::LifeServices> life_services_;
  std::optional<sessions::Directory> directory_;
  std::optional<TiedSessions> ties_;
  std::unique_ptr<gate::Listener> listener_;
  PendingStarts pending_starts_;
  Timer idle_timer_;

  std::optional<bool> sessions_live_;
  bool shutting_down_ = false;
  TaskGroup tasks_;
};

}  // namespace bulkhead::control
