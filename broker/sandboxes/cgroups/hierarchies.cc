#include "broker/sandboxes/cgroups/hierarchies.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/fd.h"
#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(std::move(part));
  return parts;
}

std::vector<std::string> LinesOf(const fs::path& file) {
  const Result<std::string> text = ReadFile(file, 64 * kMiB);
  return Split(text ? *text : "", '\n');
}

// mountinfo writes a space as \040.
std::string Unescape(std::string word) {
  for (size_t at = 0; (at = word.find('\\', at)) != std::string::npos; ++at) {
    word.replace(at, 4, 1, static_cast<char>(strtol(word.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return word;
}

// The list of a v2 hierarchy is empty.
std::vector<std::string> ControllersIn(const std::string& list) {
  return list.empty() ? std::vector<std::string>{kUnified} : Split(list, ',');
}

}  // namespace

Hierarchies::Hierarchies(fs::path proc) : proc_(std::move(proc)) {
  // "37 36 0:33 ROOT AT rw,relatime shared:1 - TYPE SOURCE OPTIONS"
  for (const std::string& line : LinesOf(proc_ / "self/mountinfo")) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const std::vector<std::string> words = Words(line);
    if (words.size() < 9) continue;
    const bool v2 = line.find(" - cgroup2 ") != std::string::npos;
    for (const std::string& controller : ControllersIn(v2 ? "" : words.back())) {
      mounts_.try_emplace(controller, Mount{Unescape(words[4]), Unescape(words[3])});
    }
  }
}

std::optional<Cgroup> Hierarchies::Top(const std::string& controller) const {
  const auto mount = mounts_.find(controller);
  if (mount == mounts_.end()) return std::nullopt;
  return Cgroup{mount->second.at, controller == kUnified};
}

std::optional<Cgroup> Hierarchies::Locate(const std::string& controller, pid_t pid) const {
  return Find(controller, std::to_string(pid));
}

std::optional<Cgroup> Hierarchies::Own(const std::string& controller) const {
  return Find(controller, "self");
}

std::vector<Cgroup> Hierarchies::OwnAndAbove(const std::string& controller) const {
  const std::string hierarchy = mounts_.contains(controller) ? controller : kUnified;
  const std::optional<Cgroup> own = Own(hierarchy);
  if (!own) return {};
  std::vector<Cgroup> cgroups{*own};
  while (cgroups.back().path != mounts_.at(hierarchy).at) {
    cgroups.push_back(cgroups.back().Parent());
  }
  return cgroups;
}

std::optional<Cgroup> Hierarchies::Find(const std::string& controller,
                                        const std::string& process) const {
  const std::optional<Cgroup> top = Top(controller);
  if (!top) return std::nullopt;
  // "4:cpu,cpuacct:PATH"
  for (const std::string& line : LinesOf(proc_ / process / "cgroup")) {
    const size_t list = line.find(':') + 1;
    const size_t end = line.find(':', list);
    if (end == std::string::npos) continue;
    if (std::ranges::count(ControllersIn(line.substr(list, end - list)), controller) == 0) continue;
    const fs::path way =
        fs::path(line.substr(end + 1)).lexically_relative(mounts_.at(controller).root);
    if (way.empty() || *way.begin() == "..") return std::nullopt;
    return way == "." ? *top : top->Child(way.native());
  }
  return std::nullopt;
}

}  // namespace bulkhead::cgroups
