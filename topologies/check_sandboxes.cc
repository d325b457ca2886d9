// The rules of what a sandbox is made of: its template, files, mounts and variables.

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "topologies/findings.h"
#include "topologies/fit.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using Part = TopologyLocation::Part;

// Each is a layer of an overlay, whose options must fit a page.
constexpr size_t kLongestLineage = 16;

void CheckFiles(const std::vector<File>& files, TopologyLocation place, Findings& findings) {
  std::map<fs::path, fs::path> sources;
  for (const auto& [from, to] : files) {
    if (to.empty() || to.is_absolute() || std::ranges::find(to, "..") != to.end()) {
      findings.Report(place,
                      "files: \"{}\" is not in /workspace; set `to` to a relative path without ..",
                      Excerpt(to.native()));
    } else if (const auto [first, added] = sources.emplace(to, from);
               first->second != from && to != ".") {
      findings.Report(place,
                      "files: {} and {} would both be /workspace/{}; give one of them another `to`",
                      first->second.native(), from.native(), to.native());
    }
    ++place.item;
  }
}

void CheckMounts(const std::vector<Mount>& mounts, size_t agent, Findings& findings) {
  std::set<fs::path> targets;
  size_t item = 0;
  for (const Mount& mount : mounts) {
    const TopologyLocation place{Part::kMountTo, agent, item++};
    const std::string to = Excerpt(mount.to.native());
    if (!mount.to.is_absolute()) {
      findings.Report(place,
                      "mounts: \"{}\" must be an absolute path in the sandbox, such as /data", to);
    } else if (const Result<void> free = CheckMountTarget(mount.to); !free) {
      findings.Report(place, "mounts: {}", free.error().message);
    } else if (!targets.insert(mount.to).second) {
      findings.Report(place, "mounts: something is already mounted at {}", to);
    }
  }
}

void CheckEnv(const std::map<std::string, std::string>& env, TopologyLocation place,
              Findings& findings) {
  for (const auto& [name, value] : env) {
    findings.CheckVariable(place, "env", name);
    ++place.item;
  }
}

void CheckSecrets(const Agent& agent, TopologyLocation place, Findings& findings) {
  for (const auto& [variable, secret] : agent.secrets) {
    // Neither name is repeated until it is seen to be one: it may be the secret itself.
    if (findings.CheckSecret(place, "secrets", variable)) {
      findings.CheckSecret(place, "secrets", secret);
      findings.CheckVariable(place, "secrets", variable);
    }
    if (agent.env.contains(variable)) {
      findings.Report(place, "{} is in both `env` and `secrets`; keep one", Excerpt(variable));
    }
    ++place.item;
  }
}

class TemplateChecker {
 public:
  TemplateChecker(const Topology& topology, Findings& findings) : findings_(findings) {
    for (const Template& declared : topology.templates) {
      if (templates_.emplace(declared.name, &declared).second) names_.push_back(declared.name);
    }
  }

  void CheckTemplate(const Template& declared, size_t index) {
    const TopologyLocation place{Part::kTemplate, index};
    if (!IsName(declared.name)) {
      findings_.Report(place, "{}", NotAName(declared.name));
    } else if (declared.name == Base().written) {
      findings_.Report(place, "the template \"{}\" is built in; choose another name",
                       declared.name);
    } else if (templates_.at(declared.name) != &declared) {
      findings_.Report(place, "\"{}\" is already the name of a template", declared.name);
    }
    CheckBase(declared.from, {Part::kTemplateBase, index});
    CheckLineage(declared, {Part::kTemplateBase, index});
    CheckEnv(declared.env, {Part::kTemplateEnv, index}, findings_);
    CheckFiles(declared.files, {Part::kTemplateFileTo, index}, findings_);
  }

  void CheckBases(const Agent& agent, size_t index) {
    for (size_t item = 0; item < agent.bases.size(); ++item) {
      CheckBase(agent.bases[item], {Part::kBase, index, item});
    }
    if (agent.bases.size() > 1 && !agent.fresh) {
      findings_.Report({Part::kBase, index, 1},
                       "template: only an agent with `fresh: true` can have several, for each "
                       "message to choose from; to combine them, write one `from` another");
    }
  }

 private:
  void CheckBase(const Base& base, TopologyLocation place) {
    if (base.kind != Base::Kind::kTemplate || templates_.contains(base.where)) return;
    findings_.ReportUnknown(place, "template", base.where, names_,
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
        // A cycle is told once, at its least name.
        if (base->where != first.name || first.name != std::ranges::min(chain)) return;
        return findings_.Report(place, "from: templates form a cycle, {}; start one from host",
                                Join(chain, " from "));
      }
      if (chain.size() > kLongestLineage) {
        return findings_.Report(place, "from: more than {} templates build on one another",
                                kLongestLineage);
      }
      base = &next->second->from;
    }
  }

  Findings& findings_;
  std::map<std::string, const Template*> templates_;
  std::vector<std::string> names_ = {Base().written};
};

}  // namespace

void CheckSandboxes(const Topology& topology, Findings& findings) {
  TemplateChecker templates(topology, findings);
  for (size_t i = 0; i < topology.templates.size() && !findings.full(); ++i) {
    templates.CheckTemplate(topology.templates[i], i);
  }
  for (size_t i = 0; i < topology.agents.size() && !findings.full(); ++i) {
    const Agent& agent = topology.agents[i];
    templates.CheckBases(agent, i);
    CheckEnv(agent.env, {Part::kEnv, i}, findings);
    CheckSecrets(agent, {Part::kSecret, i}, findings);
    CheckFiles(agent.files, {Part::kFileTo, i}, findings);
    CheckMounts(agent.mounts, i, findings);
  }
  CheckExternalAgents(topology, findings);
}

}  // namespace bulkhead::topologies
