#pragma once

// The /etc of a sandbox that has the host's /usr.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace bulkhead::sandbox {

// Who the agent is, inside.
inline constexpr const char* kUserName = "agent";
inline constexpr const char* kUserId = "1000";
inline constexpr const char* kUserHome = "/home/agent";

std::string HostNameOf(const std::string& instance);
// Settings for git, without which it refuses to commit.
std::string GitIdentity(const std::string& instance);

// The content of each file, by its path.
std::map<std::string, std::string> MadeUpEtc(const std::string& instance);

// The parts of the host's /etc that programs in /usr need, and that hold nothing of a user's.
std::vector<std::filesystem::path> SharedEtc();

}  // namespace bulkhead::sandbox
