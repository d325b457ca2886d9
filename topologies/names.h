#pragma once

// The rules for names in a topology, and the spelling of each of its choices.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// Names are bounded because they become parts of paths.
inline constexpr size_t kLongestName = 64;

// [A-Za-z][A-Za-z0-9_-]*, of at most kLongestName characters.
bool IsName(std::string_view text);

// The name that is most like `text`: "my team.v2" gives "my-team-v2".
std::string MakeName(std::string_view text);

// Says why `text` is not a valid name, and suggests one that is.
std::string NotAName(std::string_view text);

// [A-Za-z_][A-Za-z0-9_]*. Secrets are named in this way too.
bool IsVariableName(std::string_view text);

// Changes ASCII letters only.
std::string LowerCase(std::string_view text);

// For an error: "a, b, c", or the first of many and how many more there are.
std::string ListSome(const std::vector<std::string>& names);

// How each choice is spelt, in the order of its enum.
inline constexpr std::array<std::string_view, 2> kDurabilityNames = {"disk", "process"};
inline constexpr std::array<std::string_view, 4> kResourceNames = {"memory", "cpus", "processes",
                                                                   "disk"};
inline constexpr std::array<std::string_view, 3> kRestartNames = {"never", "on-failure", "always"};
inline constexpr std::array<std::string_view, 3> kKeepNames = {"never", "failed", "always"};
inline constexpr std::array<std::string_view, 3> kMeterNames = {"anthropic", "openai", "gemini"};

// The kinds of SandboxKind before kProvider, and then those that `bulkhead-provider` serves.
inline constexpr auto kSandboxNames =
    std::to_array<std::string_view>({"bubblewrap", "local", "docker", "podman", "microvm",
                                     "firecracker", "ssh", "kubernetes", "e2b", "fly", "modal"});
inline constexpr std::string_view kExternal = "external";
inline constexpr size_t kFirstProvider = static_cast<size_t>(SandboxKind::kProvider);

std::string_view NameOf(Durability durability);
std::string_view NameOf(SandboxKind kind);
std::string_view NameOf(Meter meter);

// The names of an agent's kinds of sandbox, in the order in which they are tried.
std::vector<std::string> KindsOf(const Agent& agent);

}  // namespace bulkhead::topologies
