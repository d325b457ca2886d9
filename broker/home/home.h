#pragma once

// The folder $BULKHEAD_HOME, which holds all of a broker's state, and where things are in it.

#include <filesystem>

#include "base/result.h"

namespace bulkhead {

// `bulkhead` is the keeper when this is its argv[0].
inline constexpr std::string_view kKeeperName = "bulkhead-keeper";

class Home {
 public:
  // Finds the folder from the environment. It need not exist.
  static Result<std::filesystem::path> Locate();
  // Finds the folder, and creates it with mode 0700 if need be.
  static Result<Home> Open();

  explicit Home(std::filesystem::path root) : root_(std::move(root)) {}

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path control_socket() const { return root_ / "control.sock"; }
  std::filesystem::path broker_lock() const { return root_ / "broker.lock"; }
  std::filesystem::path broker_log() const { return root_ / "broker.log"; }
  std::filesystem::path keeper_lock() const { return root_ / "keeper.lock"; }
  // Exists while any session is running, whether or not a broker is.
  std::filesystem::path sessions_live() const { return root_ / "sessions.live"; }
  std::filesystem::path store() const { return root_ / "store"; }
  std::filesystem::path artifacts() const { return root_ / "artifacts"; }
  std::filesystem::path web_token() const { return root_ / "web-token"; }
  std::filesystem::path sessions() const { return root_ / "sessions"; }

 private:
  std::filesystem::path root_;
};

}  // namespace bulkhead
