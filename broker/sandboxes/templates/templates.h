#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/time.h"
#include "base/units.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/templates/cache.h"
#include "broker/sandboxes/templates/prepared.h"
#include "topologies/model.h"

namespace bulkhead::templates {

// What one session, running or stopped, needs of the cache.
struct Use {
  std::string session;
  PreparedAgents agents;
  std::filesystem::path volumes;  // The folder of its volumes, which may stand on older layers.
};

std::set<std::string> LayersOf(const Use& use);

struct Options {
  std::filesystem::path home;  // $BULKHEAD_HOME. The cache is its folder `templates`.
  uid_t uid = 65533;           // As in sandbox::BackendOptions.
  gid_t gid = 65533;
  uint64_t size_limit = 20 * kGiB;
  Duration bake_timeout = std::chrono::hours(1);
  std::function<std::vector<Use>()> uses;  // Called on the loop, before anything is removed.
};

struct PrepareRequest {
  std::shared_ptr<const topologies::Topology> topology;
  std::map<std::string, std::string> secrets;  // For the services of the templates' setup.
  imports::Surroundings surroundings;
  std::function<void(const std::string& line)>
      progress;                    // Printable. It must not destroy the Work.
  std::set<std::string> fetching;  // Agents whose providers fetch a registry's image themselves.
};

// Destroying it cancels whatever nobody else waits for, and no callback runs afterwards. While it
// lives, what it prepared stays in the cache: keep it until Options::uses has that.
class Work {
 public:
  virtual ~Work() = default;
};

class LayerBuilder;

// Templates, images and workspace snapshots, each made once and shared. It lives on the loop, and
// outlives its Work and the loop's Run. Callbacks run on the loop and never inside a call; `done`
// may destroy its Work.
class Templates {
 public:
  // Clears away the drafts that an earlier broker left.
  Templates(Loop& loop, sandbox::Backend& sandboxes, Options options);
  ~Templates();

  // Gets ready all that the topology's agents need. There is a result for every agent.
  std::unique_ptr<Work> Prepare(PrepareRequest request,
                                std::function<void(Result<PreparedAgents>)> done);
  // Sets the fields of `spec` that come from `prepared`. `base` is an index in the agent's `bases`.
  void Apply(const Prepared& prepared, size_t base, sandbox::LifeSpec& spec) const;

  // These three do as calls.h says.
  std::unique_ptr<Work> Build(PrepareRequest request, const std::optional<std::string>& name,
                              std::function<void(Result<std::vector<TemplateListing>>)> done);
  std::vector<TemplateListing> List() const;
  void Remove(const std::vector<std::string>& names, bool unused,
              std::function<void(Result<std::vector<TemplateListing>>)> done);

  const std::filesystem::path& folder() const;
  // Moves sealed layers in. They stay for as long as the result lives.
  Result<Cache::Hold> Adopt(const std::vector<std::pair<sandbox::Layer, CacheEntry>>& layers);

  // Brings the cache within its limit. For when a session has been removed.
  void Trim();
  // Whether anything is being made or cleared away, which the broker should let finish.
  bool busy() const;

 private:
  std::unique_ptr<LayerBuilder> bakery_;
};

}  // namespace bulkhead::templates
