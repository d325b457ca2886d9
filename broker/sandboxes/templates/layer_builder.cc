#include "broker/sandboxes/templates/layer_builder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/imports/root.h"
#include "broker/sandboxes/imports/workspace.h"
#include "broker/sandboxes/templates/bake.h"

namespace bulkhead::templates {
namespace {

// Only a root broker's sandboxes run as another user.
CacheOptions WithOwner(CacheOptions options) {
  if (geteuid() != 0) {
    options.uid = geteuid();
    options.gid = getegid();
  }
  std::error_code ignored;
  options.home = fs::weakly_canonical(options.home, ignored);
  return options;
}

// How messages speak of building each kind of layer.
struct BuildVerb {
  const char* doing;
  const char* done;
};

BuildVerb VerbOf(const Recipe& recipe) {
  constexpr auto kVerbs = std::to_array<BuildVerb>(
      {{"baking", "baked"}, {"importing", "imported"}, {"copying", "copied"}});
  return kVerbs.at(static_cast<size_t>(recipe.kind()));
}

std::string Subject(const Recipe& recipe) {
  return Format("{} {}", NameOf(recipe.kind()), Excerpt(recipe.name, 200));
}

std::string FromOf(const Recipe& recipe) {
  const auto* baked = std::get_if<topologies::Template>(&recipe.source);
  return baked != nullptr ? baked->from.written : "";
}

// The newest copy of the same workspace, with which the next shares unchanged files. If it is
// removed meanwhile, those files are copied instead.
std::optional<sandbox::Layer> LatestCopy(const Cache& cache, const Recipe& recipe) {
  for (const std::string& key : cache.KeysByUse()) {
    const CacheEntry& entry = *cache.Find(key);
    if (entry.kind == Kind::kWorkspace && std::ranges::count(entry.names, recipe.name) > 0) {
      return sandbox::Layer{cache.folder() / key};
    }
  }
  return std::nullopt;
}

// Fills the layer of an image or a workspace. It blocks.
Result<sandbox::Root> FillImportedLayer(const Recipe& recipe, const sandbox::Layer& layer,
                                        const std::optional<sandbox::Layer>& earlier,
                                        imports::ImportJob job) {
  if (const auto* workspace = std::get_if<topologies::Workspace>(&recipe.source)) {
    job.into = layer.workspace();
    BH_TRY(imports::SnapshotWorkspace(*workspace, job, earlier ? earlier->workspace() : ""));
    return sandbox::Root();
  }
  job.into = layer.root();
  BH_ASSIGN(imports::ImageConfig config,
            imports::ImportRoot(std::get<topologies::Base>(recipe.source), job));
  return sandbox::Root{
      .is_image = true, .env = std::move(config.env), .workdir = std::move(config.workdir)};
}

}  // namespace

struct LayerBuilder::LayerBuild {
  void Tell(const std::string& line) const {
    for (const std::weak_ptr<const ProgressSink>& waiter : waiters) {
      if (const auto progress = waiter.lock()) (*progress)(line);
    }
  }

  Recipe recipe;
  PrepareRequest request;  // Of the first call that wanted the layer.
  LayerDraft draft;
  std::shared_ptr<const TemporaryDraft> seeds;
  std::vector<std::weak_ptr<const ProgressSink>> waiters;
  std::stop_source stop;  // Once it is requested, whoever wants the layer starts another build.
  Result<void> outcome;
  AsyncEvent finished;
};

LayerBuilder::LayerBuilder(Loop& loop, sandbox::Backend& sandboxes, CacheOptions options)
    : loop_(loop),
      sandboxes_(sandboxes),
      options_(WithOwner(std::move(options))),
      cache_(options_.home / "templates"),
      drafts_(loop, sandboxes, cache_.folder() / "drafts") {}

Task<Result<void>> LayerBuilder::Build(const Recipe& recipe, const PrepareRequest& request,
                                       std::shared_ptr<const TemporaryDraft> seeds) {
  const auto waiter = std::make_shared<const ProgressSink>(request.progress);
  const auto found = std::ranges::find_if(builds_, [&](const auto& other) {
    return other->recipe.key == recipe.key && !other->stop.stop_requested();
  });
  std::shared_ptr<LayerBuild> build;
  if (found != builds_.end()) {
    build = *found;
    build->waiters.push_back(waiter);
    request.progress(
        Format("waiting for {}, which is being {}", Subject(recipe), VerbOf(recipe).done));
  } else {
    build = std::make_shared<LayerBuild>(
        LayerBuild{recipe, request, drafts_.New(), std::move(seeds), {waiter}});
    builds_.push_back(build);
    tasks_.Spawn(Run(build));
  }
  co_await build->finished.Wait();
  co_return build->outcome;
}

Task<> LayerBuilder::Run(std::shared_ptr<LayerBuild> build) {
  const Recipe& recipe = build->recipe;
  const Instant began = Now();
  build->Tell(Format("{} {}", VerbOf(recipe).doing, Subject(recipe)));
  const Result<void> stored = co_await FillAndStore(build);
  if (stored) {
    const uint64_t size = cache_.Find(recipe.key)->size;
    build->Tell(Format("{} {} in {} ({})", VerbOf(recipe).done, Subject(recipe),
                       FormatDuration(Now() - began), FormatSize(size)));
    if (size > options_.size_limit) {
      build->Tell(
          Format("that is over the config file's template_cache ({}), so it stays only "
                 "while a session uses it",
                 FormatSize(options_.size_limit)));
    }
  } else {
    build->stop.request_stop();
    build->outcome = Fail(stored.error().code, "{} could not be {}: {}", Subject(recipe),
                          VerbOf(recipe).done, stored.error().message);
  }
  // The waiters hear once the draft has gone, so that a failure leaves nothing behind.
  std::ignore = co_await drafts_.Clear(build->draft);
  builds_.remove(build);
  Trim();
  build->finished.Set();
}

Task<Result<void>> LayerBuilder::FillAndStore(std::shared_ptr<LayerBuild> build) {
  const Recipe& recipe = build->recipe;
  const sandbox::Layer layer = build->draft.layer();
  BH_CO_TRY(MakeFolders(layer.folder));
  const sandbox::Root base = recipe.base ? cache_.Find(*recipe.base)->root : sandbox::Root();
  const Cache::Hold base_stays = cache_.Keep(base.layers);
  CacheEntry entry{.kind = recipe.kind(), .names = {recipe.name}, .from = FromOf(recipe)};
  if (recipe.kind() == Kind::kTemplate) {
    const BakeOrder order{recipe,
                          build->request,
                          build->draft,
                          cache_.folder(),
                          base,
                          options_.bake_timeout,
                          [&build](const std::string& line) { build->Tell(line); },
                          build->stop.get_token()};
    BH_CO_ASSIGN(entry.root, co_await BakeTemplate(loop_, sandboxes_, order));
  } else {
    BH_CO_ASSIGN(entry.root, co_await Import(build));
  }
  entry.root.layers.insert(entry.root.layers.begin(), recipe.key);
  auto seal = [layer, entry] { return Seal(layer, entry); };
  BH_CO_ASSIGN(entry, co_await loop_.Offload(std::move(seal)));
  co_return cache_.Add(layer, std::move(entry));
}

Task<Result<sandbox::Root>> LayerBuilder::Import(std::shared_ptr<LayerBuild> build) {
  imports::ImportJob job{.uid = options_.uid, .gid = options_.gid, .home = options_.home};
  job.stop = build->stop.get_token();
  job.progress = [&loop = loop_, build](const std::string& line) {
    loop.Post([build, line] { build->Tell(line); });
  };
  auto fill = [job, recipe = build->recipe, layer = build->draft.layer(),
               earlier = LatestCopy(cache_, build->recipe)] {
    return FillImportedLayer(recipe, layer, earlier, job);
  };
  // It may take minutes, and sandboxes need the shared threads to start.
  co_return co_await loop_.OffloadLong(std::move(fill));
}

void LayerBuilder::Trim() {
  trim_timer_.Set({}, [this] {
    for (const std::shared_ptr<LayerBuild>& build : builds_) {
      std::erase_if(build->waiters, [](const auto& waiter) { return waiter.expired(); });
      if (build->waiters.empty()) build->stop.request_stop();
    }
    if (cache_.size() <= options_.size_limit) return;
    const std::vector<std::string> oldest =
        cache_.ChooseOldest(options_.size_limit, UsersOfLayers());
    if (!oldest.empty()) tasks_.Start(Remove(oldest));  // If it fails, the next trim tries again.
  });
}

std::set<std::string> LayersOf(const CacheUse& use) {
  std::set<std::string> keys;
  for (const auto& [agent, prepared] : use.agents) {
    for (const sandbox::Root& root : prepared.roots) {
      keys.insert(root.layers.begin(), root.layers.end());
    }
    if (prepared.snapshot) keys.insert(*prepared.snapshot);
  }
  for (const std::string& volume : NamesIn(use.volumes)) {
    for (std::string& key : sandbox::LayersUnder({use.volumes / volume}))
      keys.insert(std::move(key));
  }
  return keys;
}

Users LayerBuilder::UsersOfLayers() const {
  Users users;
  for (const CacheUse& use : options_.uses()) {
    for (const std::string& key : LayersOf(use)) {
      if (std::ranges::count(users[key], use.session) == 0) users[key].push_back(use.session);
    }
  }
  return users;
}

Task<Result<void>> LayerBuilder::Remove(std::vector<std::string> keys) {
  const LayerDraft draft = drafts_.New();
  Result<void> moved = MakeFolders(draft.folder);
  for (const std::string& key : keys) {
    if (moved) moved = cache_.MoveOut(key, draft.folder / key);
  }
  // Without this sync, a crash could bring back a layer with part of its files.
  if (moved) moved = SyncFolder(cache_.folder());
  const Result<void> cleared = co_await drafts_.Clear(draft);
  co_return moved ? cleared : moved;
}

}  // namespace bulkhead::templates
