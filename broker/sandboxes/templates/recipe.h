#pragma once

// Works out which layers a topology needs, and the key under which each is cached.

#include <sys/types.h>

#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/control/template_listing.h"
#include "topologies/model.h"

namespace bulkhead::templates {

// How to make one layer.
struct Recipe {
  Kind kind() const { return static_cast<Kind>(source.index()); }

  std::string key;  // A digest of all that decides its content.
  std::string name;
  std::variant<topologies::Template, topologies::Base, topologies::Workspace> source;
  std::optional<std::string> base;    // A template's, by its key, unless that is `host`.
  std::optional<sandbox::Seed> seed;  // A template's `files`.
};

// Works out the recipes for a topology's bases and workspaces. It blocks.
class RecipePlanner {
 public:
  struct Options {
    fs::path home;
    fs::path seeds;  // Where templates' files are copied to.
    uid_t uid = 0;   // Who owns the layers.
    std::stop_token stop;
  };

  RecipePlanner(const topologies::Topology& topology, Options options)
      : topology_(topology), options_(std::move(options)) {}

  // These return the layer's key. The host has none.
  Result<std::optional<std::string>> Add(const topologies::Base& base);
  Result<std::string> Add(const topologies::Workspace& workspace);

  // Each comes after its base.
  std::vector<Recipe> TakeRecipes() { return std::move(recipes_); }

 private:
  Result<Recipe> OfTemplate(const std::string& name);
  std::string Keep(Recipe recipe, const std::string& content);

  const topologies::Topology& topology_;
  Options options_;
  std::vector<Recipe> recipes_;
};

}  // namespace bulkhead::templates
