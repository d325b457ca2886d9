#pragma once

// Puts layers into the template cache, each once however many calls wait for it, and takes them
// out.

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/time.h"
#include "base/units.h"
#include "broker/sandboxes/templates/cache.h"
#include "broker/sandboxes/templates/drafts.h"
#include "broker/sandboxes/templates/prepared.h"
#include "broker/sandboxes/templates/recipe.h"

namespace bulkhead::templates {

// What one session, running or stopped, needs of the cache.
struct CacheUse {
  std::string session;
  PreparedAgents agents;
  fs::path volumes;  // The folder of its volumes, which may stand on older layers.
};

std::set<std::string> LayersOf(const CacheUse& use);

struct CacheOptions {
  fs::path home;      // $BULKHEAD_HOME. The cache is its folder `templates`.
  uid_t uid = 65533;  // Whom a root broker's sandboxes run as.
  gid_t gid = 65533;
  uint64_t size_limit = 20 * kGiB;
  Duration bake_timeout = std::chrono::hours(1);
  std::function<std::vector<CacheUse>()> uses;  // Called on the loop, before anything is removed.
};

// Takes a printable line. It must not cancel the call that it reports on.
using ProgressSink = std::function<void(const std::string& line)>;

struct PrepareRequest {
  std::shared_ptr<const topologies::Topology> topology;
  std::map<std::string, std::string> secrets;  // For the services of the templates' setup.
  imports::Surroundings surroundings;
  ProgressSink progress;
  std::set<std::string> fetching;  // Agents whose providers fetch a registry's image themselves.
};

class LayerBuilder {
 public:
  LayerBuilder(Loop& loop, sandbox::Backend& sandboxes, CacheOptions options);

  const CacheOptions& options() const { return options_; }
  Cache& cache() { return cache_; }
  const Cache& cache() const { return cache_; }
  Drafts& drafts() { return drafts_; }
  bool busy() const { return !builds_.empty() || drafts_.busy(); }

  // The recipe's base must be in the cache, and its seed in `seeds`.
  Task<Result<void>> Build(const Recipe& recipe, const PrepareRequest& request,
                           std::shared_ptr<const TemporaryDraft> seeds);
  // Soon stops the builds that nobody waits for, and brings the cache within its limit.
  void Trim();

  Users UsersOfLayers() const;
  Task<Result<void>> Remove(std::vector<std::string> keys);

 private:
  struct LayerBuild;

  Task<> Run(std::shared_ptr<LayerBuild> build);
  Task<Result<void>> FillAndStore(std::shared_ptr<LayerBuild> build);
  Task<Result<sandbox::Root>> Import(std::shared_ptr<LayerBuild> build);

  Loop& loop_;
  sandbox::Backend& sandboxes_;
  CacheOptions options_;
  Cache cache_;
  Drafts drafts_;
  std::list<std::shared_ptr<LayerBuild>> builds_;
  Timer trim_timer_{loop_};
  TaskGroup tasks_;
};

}  // namespace bulkhead::templates
