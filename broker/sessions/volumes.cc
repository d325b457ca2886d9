#include "broker/sessions/volumes.h"

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sessions/hosted_session.h"

namespace bulkhead::sessions {
namespace {

using control::VolumeState;

// Enough of a layer's key to tell a volume's templates apart.
constexpr size_t kKeyDigits = 12;

VolumeState StateOfKept(const core::KeptVolume& kept) {
  if (!kept.why) return VolumeState::kKept;
  return kept.why == core::KeptFor::kTopology ? VolumeState::kUnused : VolumeState::kStopped;
}

// Whether the topology has an instance of that name, with a volume that lasts.
bool IsLasting(const HostedSession& session, const std::string& instance) {
  const topologies::Agent* agent = session.FindAgent(core::AgentOf(instance));
  if (agent == nullptr || agent->fresh || agent->replicas.has_value() == (agent->name == instance))
    return false;
  return !agent->replicas ||
         strtoul(&instance[agent->name.size() + 1], nullptr, 10) < agent->replicas->max;
}

std::optional<ListedVolume> DescribeFolder(HostedSession& session, const std::string& folder) {
  const core::SessionView& core = *session.view();
  const std::string instance(core::InstanceOfVolume(folder));
  ListedVolume volume{{.name = folder, .state = VolumeState::kUnused},
                      {.instance = instance, .volume = folder}};
  const auto kept = core.kept_volumes().find(folder);
  const bool is_kept = kept != core.kept_volumes().end();
  if (is_kept) {
    volume.info.state = StateOfKept(kept->second);
    volume.info.message = kept->second.message;
    volume.place.base = kept->second.base;
  }
  const Result<core::InstanceRef> own = core.PlaceOfInstance(instance);
  // An instance that is being removed lives on for a moment.
  const bool is_given_up =
      folder == instance ? !IsLasting(session, instance) : is_kept && kept->second.why;
  if (own && own->volume == folder && !is_given_up &&
      (own->living || !is_kept || folder == instance)) {
    volume.place = *own;
    volume.info.name = instance;
    if (own->living || !is_kept)
      volume.info.state = own->living ? VolumeState::kInUse : VolumeState::kIdle;
  } else if (folder == instance) {
    volume.info.name += core::kTemporaryVolumeMark;
  } else if (!is_kept) {
    return std::nullopt;  // A visit's, or one that is being removed.
  }
  return volume;
}

// The layer that names the top folder which the volume's next life will have over its root.
std::optional<std::string> PresentRoot(HostedSession& session, const core::InstanceRef& place) {
  std::vector<std::string> layers = sandbox::RootUnder({session.folder().volumes() / place.volume});
  const topologies::Agent* agent = session.FindAgent(core::AgentOf(place.instance));
  if (agent != nullptr && !IsDetached(session, place)) {
    const auto prepared = session.record().prepared.find(agent->name);
    const size_t base = IndexOfBase(*agent, place.base);
    const bool has_root =
        prepared != session.record().prepared.end() && base < prepared->second.roots.size();
    layers = has_root ? prepared->second.roots[base].layers : std::vector<std::string>();
  }
  for (const std::string& layer : layers) {
    std::error_code ignored;
    if (fs::exists(sandbox::Layer{session.lives().layers() / layer}.root(), ignored)) return layer;
  }
  return std::nullopt;
}

}  // namespace

std::vector<ListedVolume> ListVolumes(HostedSession& session) {
  std::vector<ListedVolume> volumes;
  for (const std::string& folder : NamesIn(session.folder().volumes())) {
    const std::optional<ListedVolume> volume = DescribeFolder(session, folder);
    if (!volume) continue;
    volumes.push_back(*volume);
    for (const std::string& root :
         sandbox::RootsWithInstalls({session.folder().volumes() / folder})) {
      if (root == PresentRoot(session, volume->place)) continue;
      ListedVolume& installs = volumes.emplace_back(ListedVolume{
          {.name = Format("{}{}{}", folder, core::kTemporaryVolumeMark, root.substr(0, kKeyDigits)),
           .state = VolumeState::kOldTemplate},
          volume->place});
      installs.place.root = root;
    }
  }
  return volumes;
}

Result<ListedVolume> FindVolume(HostedSession& session, const std::string& name) {
  for (ListedVolume& volume : ListVolumes(session)) {
    if (volume.info.name == name) return std::move(volume);
  }
  return Fail(Code::kNotFound, "{0} has no volume {1}; `bulkhead volumes {0}` lists them",
              session.name(), Excerpt(name));
}

Result<core::InstanceRef> PlaceOfName(HostedSession& session, const std::string& name) {
  if (core::InstanceOfVolume(name) == name) {
    Result<core::InstanceRef> place = session.view()->PlaceOfInstance(name);
    if (place) return place;
    std::optional<std::string> left;
    for (const ListedVolume& volume : ListVolumes(session)) {
      if (volume.place.instance == name && !volume.place.root) left = volume.info.name;
    }
    if (!left) return place;
    return Fail(Code::kNotFound, "{} has no agent {} any more; name its volume, {}, instead",
                session.name(), name, *left);
  }
  BH_ASSIGN(const ListedVolume volume, FindVolume(session, name));
  if (volume.place.root && volume.place.living) {
    return Fail(Code::kConflict,
                "{} is part of the volume that {} is using; `bulkhead down {}` frees it", name,
                volume.place.instance, session.name());
  }
  return volume.place;
}

bool IsDetached(HostedSession& session, const core::InstanceRef& place) {
  const core::SessionView* core = session.view();
  if (core == nullptr) return false;
  const Result<core::InstanceRef> own = core->PlaceOfInstance(place.instance);
  if (own && own->volume == place.volume && !session.IsFresh(place.instance)) return false;
  return place.volume == place.instance || core->kept_volumes().contains(place.volume);
}

Result<std::string> SetAside(const SessionFolder& session, const fs::path& part,
                             std::string_view volume) {
  std::string aside = Format("{}{}removed-{}", core::InstanceOfVolume(volume),
                             core::kTemporaryVolumeMark, RandomHex(8));
  if (std::rename(part.c_str(), (session.volumes() / aside).c_str()) == 0) return aside;
  if (errno == ENOENT) return Fail(Code::kNotFound, "there is no {}", part.native());
  return FailErrno("cannot remove {}", part.native());
}

std::set<std::string> UnusedVolumes(HostedSession& session) {
  std::set<std::string> names;
  for (const ListedVolume& volume : ListVolumes(session)) {
    if (volume.info.state == VolumeState::kUnused || volume.place.root)
      names.insert(volume.info.name);
  }
  return names;
}

}  // namespace bulkhead::sessions
