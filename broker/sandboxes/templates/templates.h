#pragma once

// The template cache as the rest of the broker uses it: templates, images and copies of workspaces,
// each made once and shared.

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/templates/layer_builder.h"

namespace bulkhead::templates {

// It lives on the loop, and is not destroyed before the loop. Cancelling a coroutine of its own
// stops the work that nobody else waits for.
class Templates {
 public:
  // Keeps the layers of one Prepare in the cache. Destroying it trims the cache, so keep it until
  // CacheOptions::uses has those that are to stay.
  class Reservation {
   public:
    explicit Reservation(Templates& templates) : templates_(templates) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() {
      if (hold_) templates_.Trim();
    }

   private:
    friend class Templates;

    Templates& templates_;
    Cache::Hold hold_;
  };

  // Clears away the drafts that an earlier broker left.
  Templates(Loop& loop, sandbox::Backend& sandboxes, CacheOptions options)
      : loop_(loop), builder_(loop, sandboxes, std::move(options)) {}

  // Gets ready all that the topology's agents need. There is a result for every agent.
  Task<Result<PreparedAgents>> Prepare(PrepareRequest request, Reservation& reservation);
  // Sets the fields of `spec` that come from `prepared`. `base` is an index in the agent's `bases`.
  void Apply(const Prepared& prepared, size_t base, sandbox::LifeSpec& spec) const;

  // These three do as protocol/control/template_calls.h says.
  Task<Result<std::vector<TemplateListing>>> Build(PrepareRequest request,
                                                   std::optional<std::string> name);
  std::vector<TemplateListing> List() const { return Describe(builder_.cache().KeysByUse()); }
  Task<Result<std::vector<TemplateListing>>> Remove(std::vector<std::string> names, bool unused);

  const fs::path& folder() const { return builder_.cache().folder(); }
  // Moves sealed layers in. They stay for as long as the result lives.
  Result<Cache::Hold> Adopt(const std::vector<std::pair<sandbox::Layer, CacheEntry>>& layers);

  // Soon brings the cache within its limit. For when a session has been removed.
  void Trim() { builder_.Trim(); }
  // Whether anything is being made or cleared away, which the broker should let finish.
  bool busy() const { return builder_.busy(); }

 private:
  // `plan` says, off the loop, which layers are wanted. Those that the cache lacks are then built.
  template <class Plan>
  Task<std::invoke_result_t<Plan, RecipePlanner&>> PlanAndBuild(const PrepareRequest& request,
                                                                Plan plan,
                                                                Reservation& reservation);
  std::vector<TemplateListing> Describe(const std::vector<std::string>& keys) const;

  Loop& loop_;
  LayerBuilder builder_;
};

}  // namespace bulkhead::templates
