#pragma once

// A topology written in C++. Each method is the key of the same name in docs/reference/topology.md.
//
//   TopologyBuilder topology;
//   topology.Agent("coder").Run("./fix.sh").File("fix.sh").Replicas("0..8");
//   topology.Agent("planner").Run({"python3", "plan.py"}).Env("CI", 1);
//   topology.Link("planner -> coder");
//
// The builder only writes a JSON document. The reader of topology files applies all the rules.

#include <filesystem>
#include <map>
#include <string>

#include "base/result.h"
#include "topologies/setting.h"

namespace bulkhead {

struct Limits;
namespace topologies {
struct Source;
struct Topology;
}  // namespace topologies

// Refers to one entry of a builder, and is valid for as long as the builder lives.
class TopologyPart {
 public:
  explicit TopologyPart(Setting& entry) : entry_(&entry) {}

 protected:
  void Put(const std::string& key, Setting value);
  void PutIn(const std::string& map, const std::string& key, Setting value);
  void Append(const std::string& list, Setting item);
  void AppendPaths(const std::string& list, Setting from, Setting to);

 private:
  Setting* entry_;
};

#define BH_SETS(Part, Method, key) \
  Part Method(Setting value) {     \
    Put(key, std::move(value));    \
    return *this;                  \
  }
#define BH_ADDS(Part, Method, list) \
  Part Method(Setting item) {       \
    Append(list, std::move(item));  \
    return *this;                   \
  }
#define BH_MAPS(Part, Method, map)                      \
  Part Method(const std::string& name, Setting value) { \
    PutIn(map, name, std::move(value));                 \
    return *this;                                       \
  }
#define BH_ADDS_PATHS(Part, Method, list)              \
  Part Method(Setting from, Setting to) {              \
    AppendPaths(list, std::move(from), std::move(to)); \
    return *this;                                      \
  }

class AgentPart : public TopologyPart {
 public:
  using TopologyPart::TopologyPart;

  BH_SETS(AgentPart, Run, "run")
  BH_SETS(AgentPart, Description, "description")
  BH_ADDS(AgentPart, File, "files")
  BH_ADDS_PATHS(AgentPart, File, "files")
  BH_SETS(AgentPart, Workspace, "workspace")
  BH_ADDS(AgentPart, Tool, "tools")
  BH_SETS(AgentPart, Template, "template")
  BH_SETS(AgentPart, User, "user")
  BH_ADDS_PATHS(AgentPart, Mount, "mounts")
  BH_MAPS(AgentPart, Env, "env")
  BH_MAPS(AgentPart, Secret, "secrets")  // The variable, and the secret that it is set to.
  BH_SETS(AgentPart, Sandbox, "sandbox")
  BH_MAPS(AgentPart, Limit, "limits")
  BH_SETS(AgentPart, Idle, "idle")
  BH_SETS(AgentPart, Restart, "restart")
  BH_SETS(AgentPart, Timeout, "timeout")
  BH_SETS(AgentPart, Attempts, "attempts")
  BH_SETS(AgentPart, MessageTimeout, "message_timeout")
  BH_SETS(AgentPart, Replicas, "replicas")
  BH_SETS(AgentPart, Fresh, "fresh")
  BH_SETS(AgentPart, Keep, "keep")
  BH_MAPS(AgentPart, Budget, "budget")
  BH_ADDS(AgentPart, Label, "labels")

  // Sets any key as a whole. Set("files", nullptr) undoes a default.
  AgentPart Set(const std::string& key, Setting value) {
    Put(key, std::move(value));
    return *this;
  }
};

class QueuePart : public TopologyPart {
 public:
  using TopologyPart::TopologyPart;

  BH_SETS(QueuePart, Attempts, "attempts")
  BH_SETS(QueuePart, Backoff, "backoff")
  BH_SETS(QueuePart, Lease, "lease")
};

class ServicePart : public TopologyPart {
 public:
  using TopologyPart::TopologyPart;

  BH_ADDS(ServicePart, Host, "hosts")
  BH_SETS(ServicePart, Tcp, "tcp")
  BH_SETS(ServicePart, Url, "url")
  BH_SETS(ServicePart, UrlEnv, "url_env")
  BH_SETS(ServicePart, KeyEnv, "key_env")
  BH_MAPS(ServicePart, Header, "headers")
  BH_ADDS(ServicePart, Address, "addresses")
  BH_ADDS(ServicePart, Label, "labels")
  BH_SETS(ServicePart, Meter, "meter")
  BH_ADDS(ServicePart, Path, "paths")
  BH_SETS(ServicePart, ProviderTools, "provider_tools")
  BH_SETS(ServicePart, StreamOptions, "stream_options")
  BH_SETS(ServicePart, Record, "record")
};

class TemplatePart : public TopologyPart {
 public:
  using TopologyPart::TopologyPart;

  BH_SETS(TemplatePart, From, "from")
  BH_ADDS(TemplatePart, File, "files")
  BH_ADDS_PATHS(TemplatePart, File, "files")
  BH_ADDS(TemplatePart, Setup, "setup")
  BH_MAPS(TemplatePart, Env, "env")
  BH_ADDS(TemplatePart, Link, "links")
};

class LinkPart : public TopologyPart {
 public:
  using TopologyPart::TopologyPart;

  BH_SETS(LinkPart, Replies, "replies")
  BH_SETS(LinkPart, Artifacts, "artifacts")
  BH_SETS(LinkPart, MaxSize, "max_size")
  BH_ADDS(LinkPart, Port, "ports")
  BH_SETS(LinkPart, Approve, "approve")
  BH_SETS(LinkPart, AcceptRisk, "accept_risk")
};

#undef BH_SETS
#undef BH_ADDS
#undef BH_MAPS
#undef BH_ADDS_PATHS

class TopologyBuilder {
 public:
  using Params = std::map<std::string, std::string>;

  // Relative paths in the topology start from `folder`.
  explicit TopologyBuilder(std::filesystem::path folder = ".", CodeLine at = CodeLine::Here());

  TopologyBuilder& Name(Setting name);
  TopologyBuilder& Lead(Setting agent);
  TopologyBuilder& Durability(Setting durability);
  TopologyBuilder& Timeout(Setting timeout);
  TopologyBuilder& Budget(const std::string& name, Setting amount);
  // With nullptr for its default, a param must be given.
  TopologyBuilder& Param(const std::string& name, Setting default_value);
  TopologyBuilder& Topic(const std::string& name, CodeLine at = CodeLine::Here());
  TopologyBuilder& Board(const std::string& name, CodeLine at = CodeLine::Here());
  TopologyBuilder& Link(Setting chain);  // "a -> jobs -> b"

  // These methods declare a name on its first use, and return the same entry on later uses.
  AgentPart Defaults(CodeLine at = CodeLine::Here());
  AgentPart Agent(const std::string& name, CodeLine at = CodeLine::Here());
  QueuePart Queue(const std::string& name, CodeLine at = CodeLine::Here());
  ServicePart Service(const std::string& name, CodeLine at = CodeLine::Here());
  TemplatePart Template(const std::string& name, CodeLine at = CodeLine::Here());

  LinkPart Link(Setting from, Setting to);  // One arrow, with options.

  // Returns the text of a topology file, for the `bulkhead` program.
  std::string ToJson() const;

  // Checks the topology as `bulkhead check` does with the default limits. The error lists every
  // problem, one a line, as "main.cc:12: message".
  Result<void> Check(const Params& params = {}) const;

  // For Bulkhead's own use: checks the topology, fills in `source` and returns the model.
  Result<topologies::Topology> Read(const Params& params, const Limits& limits,
                                    topologies::Source& source) const;

 private:
  TopologyBuilder& Put(const std::string& key, Setting value);
  Setting& Declare(const std::string& section, const std::string& name, CodeLine at);

  std::filesystem::path folder_;
  Setting root_;
};

}  // namespace bulkhead
