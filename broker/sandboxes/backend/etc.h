#pragma once

// What a sandbox has in /etc.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

namespace bulkhead::sandbox {

// Who the agent is, inside.
inline constexpr const char* kUserName = "agent";
inline constexpr const char* kUserId = "1000";
inline constexpr const char* kUserHome = "/home/agent";
// For either user, since that is where an image and its templates' setup left their things.
inline constexpr const char* kImageHome = "/root";

std::string HostNameOf(const std::string& instance);
// Settings for git, without which it refuses to commit.
std::string GitIdentity(const std::string& instance);

// For a sandbox that has the host's /usr: the content of each file, by its path.
std::map<std::string, std::string> MadeUpEtc(const std::string& instance);

// The files that are added to the image that is unpacked in `image`.
std::map<std::string, std::string> EtcOverImage(const std::string& instance, const fs::path& image);

// Whether an image has that folder, with no symlink on the way to it.
bool HasFolder(const fs::path& image, const fs::path& folder);

// The parts of the host's /etc that programs in /usr need, and that hold nothing of a user's.
std::vector<fs::path> SharedEtc();
// The content of a file of the host's, if it is small and any user can read it.
std::optional<std::string> ReadIfSmallAndPublic(const fs::path& path);

}  // namespace bulkhead::sandbox
