#include "broker/sandboxes/templates/templates.h"

#include <algorithm>
#include <stop_token>

#include "base/format.h"
#include "broker/sandboxes/imports/editable.h"
#include "broker/sandboxes/imports/tools.h"
#include "broker/sandboxes/templates/layer_builder.h"

namespace bulkhead::templates {
namespace {

using topologies::Base;
using Key = std::optional<std::string>;  // The host has none.

// Surveys off the loop, and then has what is missing made, one layer after another.
class Preparation final : public Work {
 public:
  // `ask` runs on another thread, and may outlast this.
  Preparation(LayerBuilder& bakery, PrepareRequest request,
              std::function<Result<void>(RecipePlanner&)> ask,
              std::function<void(Result<void>)> done)
      : bakery_(bakery), request_(std::move(request)), done_(std::move(done)) {
    const RecipePlanner::Options options{bakery.options().home, seeds_->folder,
                                         bakery.options().uid, stop_.get_token()};
    const auto recipes = std::make_shared<Result<std::vector<Recipe>>>(std::vector<Recipe>());
    bakery.loop().Offload(
        [recipes, options, ask = std::move(ask), topology = request_.topology, seeds = seeds_] {
          RecipePlanner survey(*topology, options);
          const Result<void> asked = ask(survey);
          *recipes = asked ? Result<std::vector<Recipe>>(survey.TakeRecipes()) : asked.error();
        },
        [this, recipes, stop = stop_.get_token()] {
          if (stop.stop_requested()) return;
          *recipes ? Begin(std::move(**recipes)) : Finish(recipes->error());
        });
  }

  ~Preparation() override {
    stop_.request_stop();
    bakery_.Tidy();
  }

 private:
  void Begin(std::vector<Recipe> recipes) {
    recipes_ = std::move(recipes);
    std::vector<std::string> keys;
    keys.reserve(recipes_.size());
    for (const Recipe& recipe : recipes_) keys.push_back(recipe.key);
    hold_ = bakery_.cache().Keep(std::move(keys));
    waiter_ = std::make_shared<LayerBuilder::Waiter>(LayerBuilder::Waiter{
        request_.progress, [this](const Result<void>& made) { made ? Next() : Finish(made); }});
    Next();
  }

  void Next() {
    for (; next_ < recipes_.size(); ++next_) {
      const Recipe& recipe = recipes_[next_];
      if (bakery_.cache().Find(recipe.key) == nullptr) {
        return bakery_.Make(recipe, request_, seeds_, waiter_);
      }
      bakery_.cache().NoteUse(recipe.key, recipe.name);
    }
    Finish({});
  }

  void Finish(const Result<void>& result) {
    seeds_.reset();
    std::exchange(done_, nullptr)(result);
  }

  LayerBuilder& bakery_;
  PrepareRequest request_;
  std::function<void(Result<void>)> done_;
  std::stop_source stop_;
  std::shared_ptr<const LayerDraft> seeds_ = bakery_.drafts().Lend();
  std::vector<Recipe> recipes_;
  size_t next_ = 0;
  Cache::Hold hold_;
  std::shared_ptr<LayerBuilder::Waiter> waiter_;
};

// An agent's needs, before its roots are known.
struct Needs {
  std::vector<Key> bases;
  Prepared prepared;
};

Result<Needs> SurveyAgent(const topologies::Agent& agent, const imports::Surroundings& surroundings,
                          bool fetches, RecipePlanner& survey) {
  Needs needs;
  if (!agent.tools.empty()) {
    BH_ASSIGN(needs.prepared.tools, imports::FindTools(agent.tools, surroundings));
    if (agent.workspace) imports::PointEditablesAtCopy(agent.workspace->from, needs.prepared.tools);
  }
  if (const auto path = surroundings.env.find("PATH"); path != surroundings.env.end()) {
    needs.prepared.search_path = path->second;
  }
  for (const Base& base : agent.bases) {
    const bool is_fetched = fetches && base.kind == Base::Kind::kRegistry;
    BH_ASSIGN(needs.bases.emplace_back(), is_fetched ? Key() : survey.Add(base));
  }
  if (agent.workspace) {
    BH_ASSIGN(needs.prepared.snapshot, survey.Add(*agent.workspace));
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

std::vector<TemplateListing> Describe(LayerBuilder& bakery, const std::vector<std::string>& keys) {
  const Users users = bakery.UsersOfLayers();
  std::vector<TemplateListing> listings;
  listings.reserve(keys.size());
  for (const std::string& key : keys) listings.push_back(bakery.cache().Describe(key, users));
  return listings;
}

}  // namespace

Templates::Templates(Loop& loop, sandbox::Backend& sandboxes, Options options)
    : bakery_(std::make_unique<LayerBuilder>(loop, sandboxes, std::move(options))) {}

Templates::~Templates() = default;

std::unique_ptr<Work> Templates::Prepare(PrepareRequest request,
                                         std::function<void(Result<PreparedAgents>)> done) {
  const auto all = std::make_shared<std::map<std::string, Needs>>();
  auto ask = [all, topology = request.topology, fetching = request.fetching,
              surroundings = request.surroundings](RecipePlanner& survey) -> Result<void> {
    for (const topologies::Agent& agent : topology->agents) {
      Result<Needs> needs = SurveyAgent(agent, surroundings, fetching.contains(agent.name), survey);
      if (!needs) return Fail(needs.error().code, "{}: {}", agent.name, needs.error().message);
      (*all)[agent.name] = std::move(*needs);
    }
    return {};
  };
  auto answer = [this, all, done = std::move(done)](const Result<void>& made) {
    if (!made) return done(made.error());
    PreparedAgents agents;
    for (auto& [name, needs] : *all) {
      for (const Key& key : needs.bases) {
        needs.prepared.roots.push_back(key ? bakery_->cache().Find(*key)->root : sandbox::Root());
      }
      agents[name] = std::move(needs.prepared);
    }
    done(std::move(agents));
  };
  return std::make_unique<Preparation>(*bakery_, std::move(request), std::move(ask),
                                       std::move(answer));
}

void Templates::Apply(const Prepared& prepared, size_t base, sandbox::LifeSpec& spec) const {
  spec.layers = bakery_->cache().folder();
  if (base < prepared.roots.size()) spec.root = prepared.roots[base];
  spec.snapshot = prepared.snapshot;
  spec.tools = prepared.tools;
  spec.search_path = prepared.search_path;
}

std::unique_ptr<Work> Templates::Build(
    PrepareRequest request, const std::optional<std::string>& name,
    std::function<void(Result<std::vector<TemplateListing>>)> done) {
  const auto keys = std::make_shared<std::vector<std::string>>();
  auto ask =
      [keys, bases = BasesToBuild(*request.topology, name)](RecipePlanner& survey) -> Result<void> {
    for (const Base& base : bases) {
      BH_ASSIGN(const Key key, survey.Add(base));
      if (key && std::ranges::count(*keys, *key) == 0) keys->push_back(*key);
    }
    return {};
  };
  auto answer = [this, keys, done = std::move(done)](const Result<void>& made) {
    made ? done(Describe(*bakery_, *keys)) : done(made.error());
  };
  return std::make_unique<Preparation>(*bakery_, std::move(request), std::move(ask),
                                       std::move(answer));
}

std::vector<TemplateListing> Templates::List() const {
  return Describe(*bakery_, bakery_->cache().KeysByUse());
}

void Templates::Remove(const std::vector<std::string>& names, bool unused,
                       std::function<void(Result<std::vector<TemplateListing>>)> done) {
  const Result<std::vector<std::string>> keys =
      bakery_->cache().ChooseNamed(names, unused, bakery_->UsersOfLayers());
  if (!keys) {
    return bakery_->loop().Post([done = std::move(done), error = keys.error()] { done(error); });
  }
  bakery_->Remove(
      *keys, [done = std::move(done), removed = Describe(*bakery_, *keys)](
                 const Result<void>& result) { result ? done(removed) : done(result.error()); });
}

const std::filesystem::path& Templates::folder() const { return bakery_->cache().folder(); }

Result<Cache::Hold> Templates::Adopt(
    const std::vector<std::pair<sandbox::Layer, CacheEntry>>& layers) {
  std::vector<std::string> keys;
  std::error_code ignored;  // Add says what is wrong.
  if (!layers.empty()) std::filesystem::create_directories(folder(), ignored);
  for (const auto& [layer, entry] : layers) {
    BH_TRY(bakery_->cache().Add(layer, entry));
    keys.push_back(entry.root.layers.front());
  }
  return bakery_->cache().Keep(std::move(keys));
}

void Templates::Trim() { bakery_->Tidy(); }

bool Templates::busy() const { return bakery_->busy(); }

}  // namespace bulkhead::templates
