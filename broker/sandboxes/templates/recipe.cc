#include "broker/sandboxes/templates/recipe.h"

#include <algorithm>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/imports/root.h"
#include "broker/sandboxes/imports/workspace.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"

namespace bulkhead::templates {
namespace {

using topologies::Base;
using topologies::Template;

// What decides a template's content. Its name does not, nor do its services' headers.
struct Content {
  std::string base;
  std::string files;
  std::vector<std::vector<std::string>> setup;
  std::map<std::string, std::string> env;
  std::vector<std::string> reachable;

  BH_FIELDS(base, files, setup, env, reachable)
};

// What was built on one release's /usr, such as a venv, rarely works on the next one's.
std::string HostRelease() {
  Result<std::string> release = ReadFile("/etc/os-release", 64 * kKiB);
  return release ? std::move(*release) : "";
}

std::vector<std::string> Reachable(const topologies::Topology& topology, const Template& baked) {
  std::vector<std::string> reachable;
  const auto add = [&](const topologies::Endpoint& endpoint, const std::string& path) {
    reachable.push_back(Format("{}:{}{}", endpoint.host, endpoint.port, path));
  };
  for (const topologies::Service& service : topology.services) {
    if (std::ranges::count(baked.links, service.name) == 0) continue;
    for (const topologies::Endpoint& endpoint : service.hosts) add(endpoint, "");
    if (service.tcp) add(*service.tcp, "");
    if (service.url) add(service.url->origin, service.url->path);
  }
  std::ranges::sort(reachable);
  return reachable;
}

}  // namespace

Result<std::optional<std::string>> RecipePlanner::Add(const Base& base) {
  if (base.kind == Base::Kind::kHost) return std::nullopt;
  for (const Recipe& recipe : recipes_) {
    const Base* image = std::get_if<Base>(&recipe.source);
    if (image != nullptr && *image == base) return recipe.key;
    const bool are_templates =
        base.kind == Base::Kind::kTemplate && recipe.kind() == Kind::kTemplate;
    if (are_templates && recipe.name == base.where) return recipe.key;
  }
  if (base.kind != Base::Kind::kTemplate) {
    BH_ASSIGN(const std::string content, imports::RootKey(base, options_.home, options_.stop));
    return Keep({.name = base.written, .source = base}, content);
  }
  BH_ASSIGN(const Recipe recipe, OfTemplate(base.where));
  const auto& baked = std::get<Template>(recipe.source);
  return Keep(recipe, wire::Encode(Content{recipe.base ? *recipe.base : HostRelease(),
                                           recipe.seed ? recipe.seed->stamp : "", baked.setup,
                                           baked.env, Reachable(topology_, baked)}));
}

Result<std::string> RecipePlanner::Add(const topologies::Workspace& workspace) {
  for (const Recipe& recipe : recipes_) {
    const auto* known = std::get_if<topologies::Workspace>(&recipe.source);
    if (known != nullptr && *known == workspace) return recipe.key;
  }
  BH_ASSIGN(const std::string content,
            imports::WorkspaceKey(workspace, options_.home, options_.stop));
  return Keep({.name = workspace.from, .source = workspace}, content);
}

Result<Recipe> RecipePlanner::OfTemplate(const std::string& name) {
  const auto baked = std::ranges::find(topology_.templates, name, &Template::name);
  if (baked == topology_.templates.end()) {
    std::vector<std::string> names;
    names.reserve(topology_.templates.size());
    for (const Template& other : topology_.templates) names.push_back(other.name);
    return Fail(Code::kInvalid, "the topology has no template {}; it has {}", Excerpt(name),
                names.empty() ? "none" : Join(names));
  }
  Recipe recipe{.name = name, .source = *baked};
  BH_ASSIGN(recipe.base, Add(baked->from));
  if (baked->files.empty()) return recipe;
  const Result<sandbox::Seed> seed =
      sandbox::SnapshotFiles(baked->files, options_.seeds, options_.home);
  if (!seed) return Fail(seed.error().code, "template {}: {}", name, seed.error().message);
  recipe.seed = *seed;
  return recipe;
}

std::string RecipePlanner::Keep(Recipe recipe, const std::string& content) {
  recipe.key =
      artifact::Sha256::Of(Format("{} {} {}", NameOf(recipe.kind()), options_.uid, content)).hex();
  return recipes_.emplace_back(std::move(recipe)).key;
}

}  // namespace bulkhead::templates
