#pragma once

// The user's config file, which holds the broker's limits and settings.

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/limits.h"
#include "base/path.h"
#include "base/result.h"
#include "base/time.h"
#include "broker/home/log_format.h"

namespace bulkhead {

namespace topologies {
struct Node;
}  // namespace topologies

// Each member but the last two is the key of the same name in the config file.
struct Config {
  Limits limits;
  // How long a broker that a command started stays without work.
  Duration idle_exit = std::chrono::seconds(30);
  // How long a replica of a range may wait in `recv` before it is stopped.
  Duration idle_replica = std::chrono::seconds(5);
  // What sandboxes run as when the broker is root. Debian and systemd both leave it unassigned.
  uint32_t sandbox_uid = 65'533;
  uint64_t template_cache = 20 * kGiB;  // Past this, templates that nothing uses are removed.
  Duration bake_timeout = std::chrono::hours(1);  // For the whole setup of one template.
  LogFormat log_format = LogFormat::kText;

  // The parsed file is kept for its `sandboxes` section, whose options only each provider can read.
  fs::path path;
  std::shared_ptr<const topologies::Node> document;
};

// Reads bulkhead/config.yaml in the XDG config folder. Without that file, returns the defaults.
Result<Config> LoadConfig();

// The error has every problem, one a line, as "path:line:column: message".
Result<Config> ParseConfig(std::string_view text, const fs::path& path);

}  // namespace bulkhead
