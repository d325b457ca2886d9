#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "broker/sandboxes/templates/cache.h"
#include "broker/sandboxes/templates/drafts.h"
#include "broker/sandboxes/templates/maker.h"
#include "broker/sandboxes/templates/recipe.h"
#include "broker/sandboxes/templates/templates.h"

namespace bulkhead::templates {

// Puts layers into the cache, each once however many wait for it, and takes them out.
class LayerBuilder {
 public:
  struct Waiter {
    std::function<void(const std::string& line)> progress;
    std::function<void(Result<void>)> done;
  };

  LayerBuilder(Loop& loop, sandbox::Backend& sandboxes, Options options);

  Loop& loop() { return loop_; }
  const Options& options() const { return options_; }
  Cache& cache() { return cache_; }
  Drafts& drafts() { return drafts_; }
  bool busy() const { return !makings_.empty() || drafts_.busy(); }

  // The recipe's base must be in the cache, and its seed in `seeds`.
  void Make(const Recipe& recipe, const PrepareRequest& request,
            std::shared_ptr<const LayerDraft> seeds, const std::shared_ptr<Waiter>& waiter);
  // For when a waiter or a hold has gone: soon cancels what nobody waits for, and trims the cache.
  void Tidy();

  Users UsersOfLayers() const;
  void Remove(const std::vector<std::string>& keys, std::function<void(Result<void>)> done);

 private:
  struct Making {
    Recipe recipe;
    LayerDraft draft;
    std::shared_ptr<const LayerDraft> seeds;
    Cache::Hold hold;
    std::vector<std::weak_ptr<Waiter>> waiters;
    std::unique_ptr<Maker> maker;
    Instant began = Now();
    bool cancelled = false;
  };

  Result<void> Begin(Making& making, const PrepareRequest& request);
  void Store(Making& making, sandbox::Root root);
  void Conclude(Making& making, const Result<void>& result);
  static void Tell(const Making& making, const std::string& line);

  Loop& loop_;
  sandbox::Backend& sandboxes_;
  Options options_;
  Cache cache_;
  Drafts drafts_;
  std::list<Making> makings_;
  Timer tidying_{loop_};
};

}  // namespace bulkhead::templates
