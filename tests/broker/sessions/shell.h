#pragma once

// The broker's shell around one session, with a real store on a disk that the test can break. The
// session is open but not started, its back end is scripted, and every client is the operator.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "broker/sessions/call_connection.h"
#include "broker/sessions/directory.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"
#include "tests/broker/gate/rig/peer.h"
#include "tests/broker/sessions/scripted_backend.h"
#include "tests/storage/forgetful/forgetful_disk.h"

namespace bulkhead::sessions {

class Shell : public testing::Test {
 protected:
  ~Shell() override;

  // `durability` is as in a topology. All that was written is synced on return.
  void Open(const std::string& durability = "disk");
  gate::TestPeer Connect();

  // Each call has the next id.
  template <class Op>
  std::string Frame(const Op& op) {
    return gate::TestPeer::Framed(wire::Encode(wire::CallHeader{++calls_, Op::kOp}, op));
  }
  static wire::Send Mail() { return {"a", wire::Body::Of("hello")}; }
  // Waits for so many answers, and gives "ok" or the error's code for each that has come.
  std::vector<std::string> Answers(gate::TestPeer& peer, size_t count);

  // What a broker that started now would find in the store.
  core::SessionInfo Stored();
  // Has the next write fail, and waits until the session is unloaded.
  void BreakDisk();
  void Sync();

  bool RunUntil(const std::function<bool()>& is_done) { return gate::RunUntil(loop_, is_done); }
  // Starts a task. The promise is set when it has finished.
  template <class T>
  Promise<T> Start(Task<T> task) {
    return tasks_.Start(std::move(task));
  }
  template <class T>
  bool Finishes(const Promise<T>& promise) {
    return RunUntil([&] { return promise.is_set(); });
  }

  static std::filesystem::path MakeHome();

  std::filesystem::path home_ = MakeHome();
  SessionSettings settings_{home_ / "sessions"};
  storage::ForgetfulDisk disk_;
  Loop loop_;
  Store store_{loop_, {.folder = home_ / "store", .env = disk_.env()}, [this] { outage_.Begin(); }};
  StoreOutage outage_{loop_, store_, [this](const Error& why) { directory_->Unload(why); },
                      [this] { return directory_->Load(); }};
  OpenConnections connections_{store_};
  SteadyClock clock_{home_ / "clock"};
  std::unique_ptr<artifacts::ArtifactService> artifacts_ =
      *artifacts::ArtifactService::Open(loop_, home_ / "artifacts", settings_.limits);
  CallServices call_services_{loop_, store_, outage_, connections_, *artifacts_, settings_.limits};

  ScriptedBackend backend_;
  templates::Templates templates_{
      loop_, backend_, {.home = home_, .uses = [] { return std::vector<templates::CacheUse>(); }}};
  Shortages shortages_{home_, backend_};
  LifeServices life_services_{loop_, settings_.limits, backend_, templates_, shortages_};

  std::optional<Directory> directory_;
  Directory::Session session_;
  std::unique_ptr<gate::Listener> listener_;
  uint64_t calls_ = 0;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
