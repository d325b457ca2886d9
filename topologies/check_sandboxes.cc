// Checks what each sandbox is made of: its template, files, mounts and variables. An external agent
// may have none of these.

#include <algorithm>
#include <map>
#include <set>

#include "base/path.h"
#include "base/text.h"
#include "topologies/checks.h"
#include "topologies/endpoints.h"
#include "topologies/names.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

// Each template in a lineage is a layer of one overlay mount, whose options must fit in a page.
constexpr size_t kLongestLineage = 16;

void CheckFiles(const std::vector<File>& files, TopologyLocation place, FlawList& flaws) {
  std::map<fs::path, fs::path> sources;
  for (const auto& [from, to] : files) {
    if (to.empty() || to.is_absolute() || std::ranges::find(to, "..") != to.end()) {
      flaws.Report(place,
                   "files: \"{}\" is not in /workspace; set `to` to a relative path without ..",
                   Excerpt(to.native()));
    } else if (const auto [first, added] = sources.emplace(to, from);
               first->second != from && to != ".") {
      flaws.Report(place,
                   "files: {} and {} would both be /workspace/{}; give one of them another `to`",
                   first->second.native(), from.native(), to.native());
    }
    ++place.item;
  }
}

void CheckMounts(const std::vector<Mount>& mounts, size_t agent, FlawList& flaws) {
  std::set<fs::path> targets;
  size_t item = 0;
  for (const Mount& mount : mounts) {
    const TopologyLocation place{Part::kMountTo, agent, item++};
    const std::string to = Excerpt(mount.to.native());
    if (!mount.to.is_absolute()) {
      flaws.Report(place, "mounts: \"{}\" must be an absolute path in the sandbox, such as /data",
                   to);
    } else if (const Result<void> free = CheckMountTarget(mount.to); !free) {
      flaws.Report(place, "mounts: {}", free.error().message);
    } else if (!targets.insert(mount.to).second) {
      flaws.Report(place, "mounts: something is already mounted at {}", to);
    }
  }
}

void CheckEnv(const std::map<std::string, std::string>& env, TopologyLocation place,
              FlawList& flaws) {
  for (const auto& [name, value] : env) {
    flaws.CheckVariable(place, "env", name);
    ++place.item;
  }
}

void CheckSecrets(const Agent& agent, TopologyLocation place, FlawList& flaws) {
  for (const auto& [variable, secret] : agent.secrets) {
    // A name is quoted in an error only once it is known to be a name. Otherwise the user may have
    // written the secret's value there.
    if (flaws.CheckSecret(place, "secrets", variable)) {
      flaws.CheckSecret(place, "secrets", secret);
      flaws.CheckVariable(place, "secrets", variable);
    }
    if (agent.env.contains(variable)) {
      flaws.Report(place, "{} is in both `env` and `secrets`; keep one", Excerpt(variable));
    }
    ++place.item;
  }
}

class TemplateChecker {
 public:
  TemplateChecker(const Topology& topology, FlawList& flaws) : flaws_(flaws) {
    for (const Template& declared : topology.templates) {
      if (templates_.emplace(declared.name, &declared).second) names_.push_back(declared.name);
    }
  }

  void CheckTemplate(const Template& declared, size_t index) {
    const TopologyLocation place{Part::kTemplate, index};
    if (!IsName(declared.name)) {
      flaws_.Report(place, "{}", NotAName(declared.name));
    } else if (declared.name == Base().written) {
      flaws_.Report(place, "the template \"{}\" is built in; choose another name", declared.name);
    } else if (templates_.at(declared.name) != &declared) {
      flaws_.Report(place, "\"{}\" is already the name of a template", declared.name);
    }
    CheckBase(declared.from, {Part::kTemplateBase, index});
    CheckLineage(declared, {Part::kTemplateBase, index});
    CheckEnv(declared.env, {Part::kTemplateEnv, index}, flaws_);
    CheckFiles(declared.files, {Part::kTemplateFileTo, index}, flaws_);
  }

  void CheckBases(const Agent& agent, size_t index) {
    for (size_t item = 0; item < agent.bases.size(); ++item) {
      CheckBase(agent.bases[item], {Part::kBase, index, item});
    }
    if (agent.bases.size() > 1 && !agent.fresh) {
      flaws_.Report({Part::kBase, index, 1},
                    "template: only an agent with `fresh: true` can have several, for each "
                    "message to choose from; to combine them, write one `from` another");
    }
  }

 private:
  void CheckBase(const Base& base, TopologyLocation place) {
    if (base.kind != Base::Kind::kTemplate || templates_.contains(base.where)) return;
    flaws_.ReportUnknown(place, "template", base.where, names_,
                         ", a path such as ./root.tar, or an image such as docker://gcc:12");
  }

  void CheckLineage(const Template& first, TopologyLocation place) {
    std::vector<std::string> chain = {first.name};
    for (const Base* base = &first.from; base->kind == Base::Kind::kTemplate;) {
      const auto next = templates_.find(base->where);
      if (next == templates_.end()) return;
      const bool met = std::ranges::find(chain, base->where) != chain.end();
      chain.push_back(base->where);
      if (met) {
        // A cycle is reported once, at the template whose name sorts first.
        if (base->where != first.name || first.name != std::ranges::min(chain)) return;
        return flaws_.Report(place, "from: templates form a cycle, {}; start one from host",
                             Join(chain, " from "));
      }
      if (chain.size() > kLongestLineage) {
        return flaws_.Report(place, "from: more than {} templates build on one another",
                             kLongestLineage);
      }
      base = &next->second->from;
    }
  }

  FlawList& flaws_;
  std::map<std::string, const Template*> templates_;
  std::vector<std::string> names_ = {Base().written};
};

void CheckExternalAgents(const Topology& topology, FlawList& flaws) {
  std::map<std::string_view, const Agent*> externals;
  std::map<std::string, std::string_view> listeners;
  for (size_t i = 0; i < topology.agents.size(); ++i) {
    const Agent& agent = topology.agents[i];
    if (!agent.external) continue;
    externals.emplace(agent.name, &agent);
    const TopologyLocation place{Part::kAgent, i};
    const auto refuse = [&](std::string_view key, bool is_given) {
      if (!is_given) return;
      flaws.Report(place, "{0}: {1} is external, so whoever runs it decides that; leave `{0}` out",
                   key, agent.name);
    };
    refuse("run", !agent.run.empty());
    refuse("files", !agent.files.empty());
    refuse("env", !agent.env.empty());
    refuse("secrets", !agent.secrets.empty());
    refuse("mounts", !agent.mounts.empty());
    refuse("template", agent.bases != Agent().bases);
    refuse("workspace", agent.workspace.has_value());
    refuse("tools", !agent.tools.empty());
    refuse("user", agent.root);
    refuse("limits", agent.limits != Resources());
    refuse("idle", agent.idle.has_value());
    refuse("replicas", agent.replicas.has_value());
    refuse("fresh", agent.fresh);
    refuse("cpu", agent.budget.cpu.has_value());
    const auto [first, is_new] = listeners.emplace(ToString(agent.external->listen), agent.name);
    if (!is_new) {
      flaws.Report(place, "{} listens on {} already; give {} another port", first->second,
                   first->first, agent.name);
    }
  }
  for (size_t i = 0; i < topology.links.size() && !externals.empty(); ++i) {
    const Link& link = topology.links[i];
    const bool is_from = externals.contains(link.from);
    const bool is_to_service = FindService(topology, link.to) != nullptr;
    if ((is_from && is_to_service) ||
        (!link.ports.empty() && (is_from || externals.contains(link.to)))) {
      flaws.Report({Part::kLinkTo, i},
                   "{} is external, so it has its own network, and no services or ports",
                   is_from ? link.from : link.to);
    }
  }
}

}  // namespace

void CheckSandboxes(const Topology& topology, FlawList& flaws) {
  TemplateChecker templates(topology, flaws);
  for (size_t i = 0; i < topology.templates.size() && !flaws.full(); ++i) {
    templates.CheckTemplate(topology.templates[i], i);
  }
  for (size_t i = 0; i < topology.agents.size() && !flaws.full(); ++i) {
    const Agent& agent = topology.agents[i];
    templates.CheckBases(agent, i);
    CheckEnv(agent.env, {Part::kEnv, i}, flaws);
    CheckSecrets(agent, {Part::kSecret, i}, flaws);
    CheckFiles(agent.files, {Part::kFileTo, i}, flaws);
    CheckMounts(agent.mounts, i, flaws);
  }
  CheckExternalAgents(topology, flaws);
}

}  // namespace bulkhead::topologies
