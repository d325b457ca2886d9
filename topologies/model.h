#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.h"

namespace bulkhead::topologies {

// The person or program that started the session.
inline constexpr std::string_view kOperator = "operator";

enum class Durability { kDisk, kProcess };
enum class SandboxKind { kBubblewrap, kLocal };
enum class Restart { kNever, kOnFailure, kAlways };
enum class Keep { kNever, kFailed, kAlways };

// A host file or folder that is copied into the workspace.
struct File {
  std::filesystem::path from;  // Absolute.
  std::filesystem::path to;    // Relative to the workspace, without "..".

  bool operator==(const File&) const = default;
};

// A host file or folder that is visible read-only.
struct Mount {
  std::filesystem::path from;  // Absolute.
  std::filesystem::path to;    // Absolute, in the sandbox.

  bool operator==(const Mount&) const = default;
};

// `replicas: 3` is {3, 3, false}, and `replicas: 0..8` is {0, 8, true}.
struct Replicas {
  uint32_t min = 1;
  uint32_t max = 1;
  bool range = false;

  bool operator==(const Replicas&) const = default;
};

struct Agent {
  std::string name;
  std::string description;
  std::vector<std::string> run;  // argv, with `sh -c` before a string. Empty: an idle sandbox.
  std::vector<File> files;
  std::map<std::string, std::string> env;
  std::vector<Mount> mounts;
  SandboxKind sandbox = SandboxKind::kBubblewrap;
  Restart restart = Restart::kNever;
  uint32_t attempts = 3;
  std::optional<Duration> timeout;  // Of a life.
  std::optional<Duration> message_timeout;
  std::optional<Replicas> replicas;  // When set, its instances are name.0, name.1 and so on.
  bool fresh = false;
  Keep keep = Keep::kNever;

  bool operator==(const Agent&) const = default;
};

inline constexpr Duration kDefaultBackoff{250};

struct Queue {
  std::string name;
  uint32_t attempts = 3;
  Duration backoff = kDefaultBackoff;  // Before the second attempt; it doubles with each.
  std::optional<Duration> lease;

  bool operator==(const Queue&) const = default;
};

// One arrow. Only a link from an agent to an agent, queue, topic or board has options.
struct Link {
  std::string from;
  std::string to;
  bool replies = true;
  bool artifacts = true;
  std::optional<uint64_t> max_size;  // Of a body and its attachments together, replies too.

  bool operator==(const Link&) const = default;
};

// Valid by construction when it comes from the reader: names are unique and every link joins two
// of them, once. Everything is in the order in which it was declared.
struct Topology {
  std::string name;
  std::optional<std::string> lead;
  Durability durability = Durability::kDisk;
  std::optional<Duration> timeout;
  std::vector<Agent> agents;
  std::vector<Queue> queues;
  std::vector<std::string> topics;
  std::vector<std::string> boards;
  std::vector<Link> links;

  bool operator==(const Topology&) const = default;
};

}  // namespace bulkhead::topologies
