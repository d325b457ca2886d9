#include "topologies/model.h"

#include <algorithm>

#include "base/result.h"

namespace bulkhead::topologies {
namespace {

template <class T>
const T* Find(const std::vector<T>& declared, std::string_view name) {
  const auto found = std::ranges::find(declared, name, &T::name);
  return found != declared.end() ? &*found : nullptr;
}

}  // namespace

const Template* FindTemplate(const Topology& topology, std::string_view name) {
  return Find(topology.templates, name);
}

const Service* FindService(const Topology& topology, std::string_view name) {
  return Find(topology.services, name);
}

std::vector<const Template*> Lineage(const Topology& topology, const Base& base) {
  std::vector<const Template*> lineage;
  for (const Base* next = &base; next->kind == Base::Kind::kTemplate;) {
    const Template* found = FindTemplate(topology, next->where);
    BH_CHECK(found != nullptr && lineage.size() < topology.templates.size());
    lineage.insert(lineage.begin(), found);
    next = &found->from;
  }
  return lineage;
}

std::set<std::string> SecretsNeeded(const Topology& topology) {
  std::set<std::string> names;
  for (const Agent& agent : topology.agents) {
    for (const auto& [variable, secret] : agent.secrets) names.insert(secret);
  }
  for (const Service& service : topology.services) {
    for (const Header& header : service.headers) {
      if (header.secret) names.insert(*header.secret);
    }
  }
  return names;
}

}  // namespace bulkhead::topologies
