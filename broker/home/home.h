#pragma once

// The folder $BULKHEAD_HOME, which holds all of a broker's state, and where things are in it.

#include "base/path.h"
#include "base/result.h"

namespace bulkhead {

// `bulkhead` is the keeper when this is its argv[0].
inline constexpr std::string_view kKeeperName = "bulkhead-keeper";

class Home {
 public:
  // Finds the folder from the environment. It need not exist.
  static Result<fs::path> Locate();
  // Finds the folder, and creates it with mode 0700 if need be.
  static Result<Home> Open();

  explicit Home(fs::path root) : root_(std::move(root)) {}

  const fs::path& root() const { return root_; }
  fs::path control_socket() const { return root_ / "control.sock"; }
  fs::path broker_lock() const { return root_ / "broker.lock"; }
  fs::path broker_log() const { return root_ / "broker.log"; }
  fs::path keeper_lock() const { return root_ / "keeper.lock"; }
  // Exists while any session is running, whether or not a broker is.
  fs::path sessions_live() const { return root_ / "sessions.live"; }
  fs::path store() const { return root_ / "store"; }
  fs::path artifacts() const { return root_ / "artifacts"; }
  fs::path web_token() const { return root_ / "web-token"; }
  fs::path sessions() const { return root_ / "sessions"; }

 private:
  fs::path root_;
};

}  // namespace bulkhead
