#include "broker/sandboxes/templates/layer_builder.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/backend/layering.h"

namespace bulkhead::templates {
namespace {

namespace fs = std::filesystem;

// Only a root broker's sandboxes run as another user.
Options WithOwner(Options options) {
  if (geteuid() != 0) {
    options.uid = geteuid();
    options.gid = getegid();
  }
  std::error_code ignored;
  options.home = fs::weakly_canonical(options.home, ignored);
  return options;
}

// What is done with each Kind.
struct Verb {
  const char* doing;
  const char* done;
};

Verb VerbOf(const Recipe& recipe) {
  constexpr auto kVerbs =
      std::to_array<Verb>({{"baking", "baked"}, {"importing", "imported"}, {"copying", "copied"}});
  return kVerbs.at(static_cast<size_t>(recipe.kind()));
}

std::string Subject(const Recipe& recipe) {
  return Format("{} {}", NameOf(recipe.kind()), Excerpt(recipe.name, 200));
}

std::string FromOf(const Recipe& recipe) {
  const auto* baked = std::get_if<topologies::Template>(&recipe.source);
  return baked != nullptr ? baked->from.written : "";
}

Result<void> CreateFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  return {};
}

// Of the same folder. If it is removed meanwhile, its files are copied instead of shared.
std::optional<sandbox::Layer> LatestCopy(const Cache& cache, const Recipe& recipe) {
  for (const std::string& key : cache.KeysByUse()) {
    const CacheEntry& entry = *cache.Find(key);
    if (entry.kind == Kind::kWorkspace && std::ranges::count(entry.names, recipe.name) > 0) {
      return sandbox::Layer{cache.folder() / key};
    }
  }
  return std::nullopt;
}

}  // namespace

LayerBuilder::LayerBuilder(Loop& loop, sandbox::Backend& sandboxes, Options options)
    : loop_(loop),
      sandboxes_(sandboxes),
      options_(WithOwner(std::move(options))),
      cache_(options_.home / "templates"),
      drafts_(loop, sandboxes, cache_.folder() / "drafts") {}

void LayerBuilder::Make(const Recipe& recipe, const PrepareRequest& request,
                        std::shared_ptr<const LayerDraft> seeds,
                        const std::shared_ptr<Waiter>& waiter) {
  for (Making& making : makings_) {
    if (making.recipe.key != recipe.key || making.cancelled) continue;
    making.waiters.push_back(waiter);
    return waiter->progress(
        Format("waiting for {}, which is being {}", Subject(recipe), VerbOf(recipe).done));
  }
  Making& making =
      makings_.emplace_back(Making{recipe, drafts_.Name(), std::move(seeds), {}, {waiter}});
  Tell(making, Format("{} {}", VerbOf(recipe).doing, Subject(recipe)));
  if (const Result<void> begun = Begin(making, request); !begun) Conclude(making, begun);
}

Result<void> LayerBuilder::Begin(Making& making, const PrepareRequest& request) {
  const Recipe& recipe = making.recipe;
  BH_TRY(CreateFolder(making.draft.layer().folder));
  MakerEvents events{[&making](const std::string& line) { Tell(making, line); },
                     [this, &making](Result<sandbox::Root> root) {
                       root ? Store(making, std::move(*root)) : Conclude(making, root.error());
                     }};
  if (recipe.kind() != Kind::kTemplate) {
    making.maker = StartImport(loop_, options_, recipe, making.draft, LatestCopy(cache_, recipe),
                               std::move(events));
    return {};
  }
  const sandbox::Root base = recipe.base ? cache_.Find(*recipe.base)->root : sandbox::Root();
  making.hold = cache_.Keep(base.layers);
  const BakeOrder order{recipe,          request, making.draft,
                        cache_.folder(), base,    options_.bake_timeout};
  BH_ASSIGN(making.maker, StartBake(loop_, sandboxes_, order, std::move(events)));
  return {};
}

void LayerBuilder::Store(Making& making, sandbox::Root root) {
  const Recipe& recipe = making.recipe;
  root.layers.insert(root.layers.begin(), recipe.key);
  const auto entry = std::make_shared<Result<CacheEntry>>(CacheEntry{.kind = recipe.kind(),
                                                                     .names = {recipe.name},
                                                                     .from = FromOf(recipe),
                                                                     .root = std::move(root)});
  loop_.Offload([entry, layer = making.draft.layer()] { *entry = Seal(layer, **entry); },
                [this, &making, entry] {
                  Conclude(making,
                           *entry ? cache_.Add(making.draft.layer(), **entry) : entry->error());
                });
}

// Its waiters hear once the draft has gone, so that a failure leaves nothing behind.
void LayerBuilder::Conclude(Making& making, const Result<void>& result) {
  const Recipe& recipe = making.recipe;
  Result<void> outcome;
  if (result) {
    const uint64_t size = cache_.Find(recipe.key)->size;
    Tell(making, Format("{} {} in {} ({})", VerbOf(recipe).done, Subject(recipe),
                        FormatDuration(Now() - making.began), FormatSize(size)));
    if (size > options_.size_limit) {
      Tell(making, Format("that is over the config file's template_cache ({}), so it stays only "
                          "while a session uses it",
                          FormatSize(options_.size_limit)));
    }
  } else {
    making.cancelled = true;  // Whoever asks from now on tries again.
    outcome = Fail(result.error().code, "{} could not be {}: {}", Subject(recipe),
                   VerbOf(recipe).done, result.error().message);
  }
  drafts_.Clear(making.draft, [this, &making, outcome](const Result<void>&) {
    const std::vector<std::weak_ptr<Waiter>> waiters = std::move(making.waiters);
    makings_.remove_if([&](const Making& other) { return &other == &making; });
    Tidy();
    for (const std::weak_ptr<Waiter>& weak : waiters) {
      if (const auto waiter = weak.lock()) waiter->done(outcome);
    }
  });
}

void LayerBuilder::Tell(const Making& making, const std::string& line) {
  for (const std::weak_ptr<Waiter>& weak : making.waiters) {
    if (const auto waiter = weak.lock()) waiter->progress(line);
  }
}

void LayerBuilder::Tidy() {
  tidying_.Set({}, [this] {
    for (Making& making : makings_) {
      std::erase_if(making.waiters, [](const auto& waiter) { return waiter.expired(); });
      if (making.waiters.empty() && !std::exchange(making.cancelled, true)) making.maker->Cancel();
    }
    if (cache_.size() <= options_.size_limit) return;
    const std::vector<std::string> oldest =
        cache_.ChooseOldest(options_.size_limit, UsersOfLayers());
    if (!oldest.empty()) Remove(oldest, [](const Result<void>&) {});  // The next trim tries again.
  });
}

std::set<std::string> LayersOf(const Use& use) {
  std::set<std::string> keys;
  for (const auto& [agent, prepared] : use.agents) {
    for (const sandbox::Root& root : prepared.roots) {
      keys.insert(root.layers.begin(), root.layers.end());
    }
    if (prepared.snapshot) keys.insert(*prepared.snapshot);
  }
  std::error_code error;
  for (fs::directory_iterator volume(use.volumes, error), end; volume != end;
       volume.increment(error)) {
    for (std::string& key : sandbox::LayersUnder({volume->path()})) keys.insert(std::move(key));
  }
  return keys;
}

Users LayerBuilder::UsersOfLayers() const {
  Users users;
  for (const Use& use : options_.uses()) {
    for (const std::string& key : LayersOf(use)) {
      if (std::ranges::count(users[key], use.session) == 0) users[key].push_back(use.session);
    }
  }
  return users;
}

void LayerBuilder::Remove(const std::vector<std::string>& keys,
                          std::function<void(Result<void>)> done) {
  const LayerDraft draft = drafts_.Name();
  Result<void> moved = CreateFolder(draft.folder);
  for (const std::string& key : keys) {
    if (moved) moved = cache_.MoveOut(key, draft.folder / key);
  }
  // Or a crash could bring back a layer with part of its files.
  if (moved) moved = SyncFolder(cache_.folder());
  drafts_.Clear(draft, [moved, done = std::move(done)](const Result<void>& cleared) {
    done(moved ? cleared : moved);
  });
}

}  // namespace bulkhead::templates
