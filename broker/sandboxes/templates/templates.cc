#include "broker/sandboxes/templates/templates.h"

#include <algorithm>
#include <map>
#include <stop_token>

#include "base/format.h"
#include "broker/sandboxes/imports/tools.h"

namespace bulkhead::templates {
namespace {

using topologies::Base;
using Key = std::optional<std::string>;  // The host has none.

// What an agent needs, before its roots are known.
struct AgentLayers {
  std::vector<Key> bases;
  Prepared prepared;
};

Result<AgentLayers> PlanAgent(const topologies::Agent& agent,
                              const imports::Surroundings& surroundings, bool fetches,
                              RecipePlanner& planner) {
  AgentLayers needs;
  if (!agent.tools.empty()) {
    BH_ASSIGN(needs.prepared.tools, imports::FindTools(agent.tools, surroundings));
    if (agent.workspace) imports::PointEditablesAtCopy(agent.workspace->from, needs.prepared.tools);
  }
  if (const auto path = surroundings.env.find("PATH"); path != surroundings.env.end()) {
    needs.prepared.search_path = path->second;
  }
  for (const Base& base : agent.bases) {
    const bool is_fetched = fetches && base.kind == Base::Kind::kRegistry;
    BH_ASSIGN(needs.bases.emplace_back(), is_fetched ? Key() : planner.Add(base));
  }
  if (agent.workspace) {
    BH_ASSIGN(needs.prepared.snapshot, planner.Add(*agent.workspace));
  }
  return needs;
}

std::vector<Base> BasesToBuild(const topologies::Topology& topology,
                               const std::optional<std::string>& name) {
  if (name) return {{Base::Kind::kTemplate, *name, *name}};
  std::vector<Base> bases;
  bases.reserve(topology.templates.size());
  for (const topologies::Template& baked : topology.templates) {
    bases.push_back({Base::Kind::kTemplate, baked.name, baked.name});
  }
  for (const topologies::Agent& agent : topology.agents) {
    bases.insert(bases.end(), agent.bases.begin(), agent.bases.end());
  }
  return bases;
}

}  // namespace

template <class Plan>
Task<std::invoke_result_t<Plan, RecipePlanner&>> Templates::PlanAndBuild(
    const PrepareRequest& request, Plan plan, Reservation& reservation) {
  const auto seeds = std::make_shared<const TemporaryDraft>(builder_.drafts());
  auto make_plan = [plan = std::move(plan), topology = request.topology, seeds,
                    home = builder_.options().home,
                    uid = builder_.options().uid](std::stop_token stop) {
    RecipePlanner planner(*topology, {home, seeds->folder(), uid, std::move(stop)});
    auto wanted = plan(planner);
    return std::pair(std::move(wanted), planner.TakeRecipes());
  };
  auto planned = co_await loop_.Offload(std::move(make_plan));
  if (!planned.first) co_return planned.first.error();

  Cache& cache = builder_.cache();
  std::vector<std::string> keys;
  keys.reserve(planned.second.size());
  for (const Recipe& recipe : planned.second) keys.push_back(recipe.key);
  reservation.hold_ = cache.Keep(std::move(keys));
  for (const Recipe& recipe : planned.second) {
    while (cache.Find(recipe.key) == nullptr) {
      BH_CO_TRY(co_await builder_.Build(recipe, request, seeds));
    }
    // After a build too, since another call may have begun it under another name.
    cache.NoteUse(recipe.key, recipe.name);
  }
  co_return std::move(planned.first);
}

Task<Result<PreparedAgents>> Templates::Prepare(PrepareRequest request, Reservation& reservation) {
  using LayersByAgent = std::map<std::string, AgentLayers>;
  auto plan = [topology = request.topology, fetching = request.fetching,
               surroundings =
                   request.surroundings](RecipePlanner& planner) -> Result<LayersByAgent> {
    LayersByAgent all;
    for (const topologies::Agent& agent : topology->agents) {
      Result<AgentLayers> needs =
          PlanAgent(agent, surroundings, fetching.contains(agent.name), planner);
      if (!needs) return Fail(needs.error().code, "{}: {}", agent.name, needs.error().message);
      all[agent.name] = std::move(*needs);
    }
    return all;
  };
  BH_CO_ASSIGN(LayersByAgent all, co_await PlanAndBuild(request, std::move(plan), reservation));
  PreparedAgents agents;
  for (auto& [name, needs] : all) {
    for (const Key& key : needs.bases) {
      needs.prepared.roots.push_back(key ? builder_.cache().Find(*key)->root : sandbox::Root());
    }
    agents[name] = std::move(needs.prepared);
  }
  co_return agents;
}

void Templates::Apply(const Prepared& prepared, size_t base, sandbox::LifeSpec& spec) const {
  spec.layers = folder();
  if (base < prepared.roots.size()) spec.root = prepared.roots[base];
  spec.snapshot = prepared.snapshot;
  spec.tools = prepared.tools;
  spec.search_path = prepared.search_path;
}

Task<Result<std::vector<TemplateListing>>> Templates::Build(PrepareRequest request,
                                                            std::optional<std::string> name) {
  using Keys = std::vector<std::string>;
  auto plan = [bases =
                   BasesToBuild(*request.topology, name)](RecipePlanner& planner) -> Result<Keys> {
    Keys keys;
    for (const Base& base : bases) {
      BH_ASSIGN(const Key key, planner.Add(base));
      if (key && std::ranges::count(keys, *key) == 0) keys.push_back(*key);
    }
    return keys;
  };
  Reservation reservation(*this);
  BH_CO_ASSIGN(const Keys keys, co_await PlanAndBuild(request, std::move(plan), reservation));
  co_return Describe(keys);
}

Task<Result<std::vector<TemplateListing>>> Templates::Remove(std::vector<std::string> names,
                                                             bool unused) {
  BH_CO_ASSIGN(const std::vector<std::string> keys,
               builder_.cache().ChooseNamed(names, unused, builder_.UsersOfLayers()));
  std::vector<TemplateListing> removed = Describe(keys);
  BH_CO_TRY(co_await builder_.Remove(keys));
  co_return removed;
}

std::vector<TemplateListing> Templates::Describe(const std::vector<std::string>& keys) const {
  const Users users = builder_.UsersOfLayers();
  std::vector<TemplateListing> listings;
  listings.reserve(keys.size());
  for (const std::string& key : keys) listings.push_back(builder_.cache().Describe(key, users));
  return listings;
}

Result<Cache::Hold> Templates::Adopt(
    const std::vector<std::pair<sandbox::Layer, CacheEntry>>& layers) {
  std::vector<std::string> keys;
  std::error_code ignored;  // Add says what is wrong.
  if (!layers.empty()) fs::create_directories(folder(), ignored);
  for (const auto& [layer, entry] : layers) {
    BH_TRY(builder_.cache().Add(layer, entry));
    keys.push_back(entry.root.layers.front());
  }
  return builder_.cache().Keep(std::move(keys));
}

}  // namespace bulkhead::templates
