#pragma once

// A session's volumes, by the names that the operator knows them by. The session must be loaded.

#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/core/instance.h"
#include "broker/sessions/record.h"
#include "protocol/control/volume_calls.h"

namespace bulkhead::sessions {

class HostedSession;

struct ListedVolume {
  control::VolumeInfo info;  // Without what has to be measured.
  core::InstanceRef place;
};

// A volume has its instance's name while it is that instance's own, and otherwise a name with an @.
// What an agent installed on an earlier template is listed as a volume by itself.
std::vector<ListedVolume> ListVolumes(HostedSession& session);

Result<ListedVolume> FindVolume(HostedSession& session, const std::string& name);

// Where a command that is given an agent, an instance or a volume's name runs.
Result<core::InstanceRef> PlaceOfName(HostedSession& session, const std::string& name);

// Whether no life will have the volume again under the present topology.
bool IsDetached(HostedSession& session, const core::InstanceRef& place);

// Renames a volume, or a part of one, to a temporary volume that nothing needs, and gives that
// name. So no life starts on half a volume, and after a crash the next broker removes what is left.
// Fails with kNotFound if there is no such folder.
Result<std::string> SetAside(const SessionFolder& session, const fs::path& part,
                             std::string_view volume);

// The names of the volumes that a change of topology has left without an agent.
std::set<std::string> UnusedVolumes(HostedSession& session);

}  // namespace bulkhead::sessions
