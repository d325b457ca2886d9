// Reads the keys of a template, and the bases that templates and agents start from.

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/model.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

constexpr std::string_view kRegistryPrefix = "docker://";
constexpr std::string_view kRootPrefix = "rootfs:";
// These are skopeo's prefixes. All three mean the same here, since an image's format is told from
// its content.
constexpr std::array<std::string_view, 3> kImagePrefixes = {
    "oci:", "oci-archive:", "docker-archive:"};

Result<Base> InRegistry(const std::string& written) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789._-/:@[]";
  const std::string image = LowerCase(written.substr(kRegistryPrefix.size()));
  if (image.empty() || image.find_first_not_of(kAllowed) != std::string::npos) {
    return Fail(Code::kInvalid, "\"{}\" does not name an image, as docker://gcc:12 does",
                Excerpt(written));
  }
  return Base{Base::Kind::kRegistry, written, written};
}

Result<Base> AtPath(const std::string& path, const std::string& written, const Source& source) {
  BH_ASSIGN(const fs::path where, ResolveHostPath(path, source));
  return Base{Base::Kind::kPath, where, written};
}

Result<Base> ParseBase(const std::string& written, const Source& source) {
  if (written == Base().written) return Base();
  if (IsName(written)) return Base{Base::Kind::kTemplate, written, written};
  if (written.starts_with(kRegistryPrefix)) return InRegistry(written);
  if (written.find_first_of("./~") == 0) return AtPath(written, written, source);
  if (written.starts_with(kRootPrefix)) {
    return AtPath(written.substr(kRootPrefix.size()), written, source);
  }
  for (const std::string_view prefix : kImagePrefixes) {
    if (!written.starts_with(prefix)) continue;
    const std::string rest = written.substr(prefix.size());
    const size_t colon = rest.find(':');
    BH_ASSIGN(Base base, AtPath(rest.substr(0, colon), written, source));
    if (colon != std::string::npos) base.tag = rest.substr(colon + 1);
    return base;
  }
  return Fail(Code::kInvalid,
              "\"{0}\" is not a template's name; write docker://{0} for an image in a registry, or "
              "./{0} for a folder or archive",
              Excerpt(written));
}

}  // namespace

std::optional<Base> ReadBase(const Value& value, TopologyLocation place, Draft& draft) {
  draft.positions[place] = value.position();
  const std::optional<std::string> written =
      draft.params.Text(value, "host, a template's name, an image or a path");
  return written ? value.Take(ParseBase(*written, draft.source)) : std::nullopt;
}

void ResolveHostBases(Topology& topology) {
  const auto resolve = [&](Base& base) {
    if (base.kind == Base::Kind::kTemplate && LowerCase(base.where) == Base().written &&
        FindTemplate(topology, base.where) == nullptr) {
      base = Base();
    }
  };
  for (Agent& agent : topology.agents) std::ranges::for_each(agent.bases, resolve);
  for (Template& declared : topology.templates) resolve(declared.from);
}

void ReadTemplate(const Member& member, Draft& draft) {
  const size_t index = draft.topology.templates.size();
  draft.positions[{Part::kTemplate, index}] = member.name.position();
  const Fields fields = member.value.Map({"from", "files", "setup", "env", "links"});
  Template& declared = draft.topology.templates.emplace_back();
  declared.name = member.name.node()->text;
  declared.from = ReadBase(fields["from"], {Part::kTemplateBase, index}, draft).value_or(Base());
  declared.files = ReadFiles(fields["files"], {Part::kTemplateFileFrom, index},
                             {Part::kTemplateFileTo, index}, draft);
  declared.env = ReadEnv({fields["env"]}, {Part::kTemplateEnv, index}, draft);
  for (const Value& step : fields["setup"].OneOrMore()) {
    draft.positions[{Part::kTemplateSetup, index, declared.setup.size()}] = step.position();
    declared.setup.push_back(ReadCommand(step, "remove this step"));
  }
  for (const Value& item : fields["links"].OneOrMore()) {
    std::optional<std::string> service = item.Text("the name of a service");
    if (!service) continue;
    draft.positions[{Part::kTemplateLink, index, declared.links.size()}] = item.position();
    declared.links.push_back(std::move(*service));
  }
}

}  // namespace bulkhead::topologies
