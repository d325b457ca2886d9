#pragma once

// A topology as plain data: its agents, queues, topics, boards, services, templates and links.
// Members are named after the keys in docs/reference/topology.md.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/time.h"

namespace bulkhead::topologies {

// The person or program that started the session.
inline constexpr std::string_view kOperator = "operator";

enum class Durability { kDisk, kProcess };
enum class SandboxKind { kBubblewrap, kLocal, kProvider };
enum class Restart { kNever, kOnFailure, kAlways };
enum class Keep { kNever, kFailed, kAlways };
enum class Meter { kAnthropic, kOpenai, kGemini };

// What a session, or all the instances of one agent, may use before it is halted.
struct Budget {
  std::optional<uint64_t> messages;
  std::optional<uint64_t> chain;  // Messages in a row, each the cause of the next.
  std::optional<Duration> cpu;
  std::optional<uint64_t> tokens;  // As metered services count them.

  bool operator==(const Budget&) const = default;
};

struct Labels {
  bool is_private = false;  // It holds secrets or private data.
  bool untrusted = false;   // It reads what strangers wrote.
  bool trusted = false;     // For a service: neither a way out nor untrusted.

  bool operator==(const Labels&) const = default;
};

// A host file or folder that is copied into the workspace.
struct File {
  fs::path from;  // Absolute.
  fs::path to;    // Relative to the workspace, without "..".

  bool operator==(const File&) const = default;
};

// A host file or folder that is visible read-only.
struct Mount {
  fs::path from;  // Absolute.
  fs::path to;    // Absolute, in the sandbox.

  bool operator==(const Mount&) const = default;
};

// `replicas: 3` is {3, 3, false}, and `replicas: 0..8` is {0, 8, true}.
struct Replicas {
  uint32_t min = 1;
  uint32_t max = 1;
  bool range = false;

  bool operator==(const Replicas&) const = default;
};

// What one life may use.
struct Resources {
  std::optional<uint64_t> memory;
  std::optional<double> cpus;
  std::optional<uint32_t> processes;
  std::optional<uint64_t> disk;

  bool operator==(const Resources&) const = default;
};

// A host folder of which each instance has its own copy-on-write copy as /workspace.
struct Workspace {
  fs::path from;  // Absolute.
  std::vector<std::string> exclude;
  std::vector<std::string> include;

  bool operator==(const Workspace&) const = default;
};

// What a sandbox's root file system starts from.
struct Base {
  enum class Kind {
    kHost,
    kTemplate,  // `where` is its name.
    kPath,      // `where` is an absolute path: a folder or tar, of a root or of an OCI image.
    kRegistry,  // `where` is "docker://gcc:12".
  };

  Kind kind = Kind::kHost;
  std::string where;
  std::string written = "host";  // As the topology has it, and as a message names it.
  std::string tag;  // With kPath, the image to take from a layout or archive that has several.

  bool operator==(const Base&) const = default;
};

struct Template {
  std::string name;
  Base from;
  std::vector<File> files;                      // Copied into /workspace while it is set up.
  std::vector<std::vector<std::string>> setup;  // Each step is like an agent's `run`.
  std::map<std::string, std::string> env;       // For its setup, and for agents that use it.
  std::vector<std::string> links;               // The services that its setup may reach.

  bool operator==(const Template&) const = default;
};

struct Header {
  std::string name;                   // In lower case.
  std::string value;                  // With `secret`, the text that goes before it.
  std::optional<std::string> secret;  // The name of the secret that ends the value.

  bool operator==(const Header&) const = default;
};

struct Endpoint {
  // In lower case; an IPv6 address has no brackets. In `hosts`, maybe "*.a.org" or "*".
  std::string host;
  uint16_t port = 0;  // In `hosts`, 0 stands for 80 and 443.

  bool operator==(const Endpoint&) const = default;
};

struct Url {
  bool tls = true;
  Endpoint origin;
  std::string path;  // Empty, or with a slash before and none after.

  bool operator==(const Url&) const = default;
};

// Has exactly one of `hosts`, `tcp` and `url`.
struct Service {
  std::string name;
  std::vector<Endpoint> hosts;
  std::optional<Endpoint> tcp;
  std::optional<Url> url;
  // Loopback, private or link-local addresses, or CIDR ranges, that its names may resolve to.
  std::vector<std::string> addresses;
  std::optional<std::string> url_env;
  std::optional<std::string> key_env;
  std::vector<Header> headers;
  Labels labels;
  std::optional<Meter> meter;  // The model API whose answers give the token counts.
  // With `meter`, further paths that pass, below the url's. A * stands for any text.
  std::vector<std::string> paths;
  bool provider_tools = false;  // With `meter`, the provider may reach the web for an agent.
  bool stream_options = true;   // With `meter`, a streamed completion is asked for its usage.
  bool record = false;          // Its answers are kept, for `replay`.

  bool operator==(const Service&) const = default;
};

// A kind of sandbox that a program serves. Only that program can read its options.
struct ProviderChoice {
  // Returns a key that is equal for choices that were written alike. Sessions store the key.
  std::string key() const { return kind + '\n' + plugin.native() + '\n' + options; }

  std::string kind;     // "docker", or a plugin's name.
  fs::path plugin;      // Absolute. Empty for a built-in provider.
  std::string options;  // A fingerprint that tells one set of options from another.

  bool operator==(const ProviderChoice&) const = default;
};

// `sandbox: external`: someone else runs the agent, and its sandbox here holds only its relay.
struct External {
  Endpoint listen;
  Duration grace = std::chrono::seconds(30);

  bool operator==(const External&) const = default;
};

struct Agent {
  std::string name;
  std::string description;
  std::vector<std::string> run;  // argv, with `sh -c` before a string. Empty: an idle sandbox.
  std::vector<File> files;
  std::map<std::string, std::string> env;
  std::vector<Mount> mounts;
  // A life tries each of `providers` until one is not down, and then `sandbox`. If the agent has
  // only providers, `sandbox` is kProvider.
  std::vector<ProviderChoice> providers;
  SandboxKind sandbox = SandboxKind::kBubblewrap;
  std::optional<External> external;
  Restart restart = Restart::kNever;
  uint32_t attempts = 3;
  std::optional<Duration> timeout;  // How long one life may last.
  std::optional<Duration> message_timeout;
  std::optional<Replicas> replicas;  // When set, its instances are name.0, name.1 and so on.
  bool fresh = false;
  Keep keep = Keep::kNever;
  // The key `template`. A fresh agent may have several, and takes the first unless its message
  // names another.
  std::vector<Base> bases = {Base{}};
  bool root = false;  // `user: root`
  std::optional<Workspace> workspace;
  std::vector<std::string> tools;  // Each a program's name, or an absolute path.
  Resources limits;
  std::optional<Duration> idle;
  std::map<std::string, std::string> secrets;  // The secret that each variable is set to.
  Budget budget;
  Labels labels;

  bool operator==(const Agent&) const = default;
};

inline constexpr Duration kDefaultBackoff{250};

struct Queue {
  std::string name;
  uint32_t attempts = 3;
  Duration backoff = kDefaultBackoff;  // The wait before the second attempt. It then doubles.
  std::optional<Duration> lease;

  bool operator==(const Queue&) const = default;
};

// One arrow. Only a link from an agent to an agent, queue, topic or board has options.
struct Link {
  std::string from;
  std::string to;
  bool replies = true;
  bool artifacts = true;
  std::optional<uint64_t> max_size;  // Bounds a body and its attachments together, in replies too.
  std::vector<uint16_t> ports;       // The receiver's ports, opened on the sender's loopback.
  bool approve = false;              // A person releases each message.
  std::optional<std::string> accept_risk;  // Why the leak check may pass over this link.

  bool operator==(const Link&) const = default;
};

// Valid by construction when it comes from the reader: names are unique and every link joins two
// of them, once. Everything is in the order in which it was declared.
struct Topology {
  std::string name;
  std::optional<std::string> lead;
  Durability durability = Durability::kDisk;
  std::optional<Duration> timeout;
  Budget budget;
  // The session's limit on chains where neither `budget` nor the operator has set one.
  std::optional<uint64_t> default_chain;
  std::vector<Agent> agents;
  std::vector<Queue> queues;
  std::vector<std::string> topics;
  std::vector<std::string> boards;
  std::vector<Service> services;
  std::vector<Template> templates;
  std::vector<Link> links;

  bool operator==(const Topology&) const = default;
};

// Look-ups in a topology that has passed its checks. The results point into the topology.

// Both return null if nothing has that name.
const Template* FindTemplate(const Topology& topology, std::string_view name);
const Service* FindService(const Topology& topology, std::string_view name);

// The templates that `base` is made of, in the order in which they are baked.
std::vector<const Template*> Lineage(const Topology& topology, const Base& base);

// The names of the secrets that agents and services' headers use.
std::set<std::string> SecretsNeeded(const Topology& topology);

}  // namespace bulkhead::topologies
