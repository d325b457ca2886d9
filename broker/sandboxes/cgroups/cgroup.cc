#include "broker/sandboxes/cgroups/cgroup.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <thread>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

// Only a process that is stuck in the kernel outlasts this.
constexpr Duration kRemovalPatience = std::chrono::seconds(5);

std::vector<std::string> LinesOf(const fs::path& file) {
  const Result<std::string> text = ReadFile(file, 64 * kMiB);
  return SplitSkippingEmpty(text ? *text : "", '\n');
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

fs::path Cgroup::File(std::string_view name) const { return fs::path(path) / name; }

bool Cgroup::Has(std::string_view name) const { return access(File(name).c_str(), F_OK) == 0; }

std::string Cgroup::Text(std::string_view name) const {
  Result<std::string> text = ReadFile(File(name), 64 * kMiB);
  return text ? std::move(*text) : "";
}

std::optional<uint64_t> Cgroup::Number(std::string_view name) const {
  uint64_t number = 0;
  return std::istringstream(Text(name)) >> number ? std::optional(number) : std::nullopt;
}

std::optional<uint64_t> Cgroup::Number(std::string_view name, std::string_view key) const {
  return NumberIn(Text(name), key);
}

Result<void> Cgroup::Set(std::string_view name, std::string_view value) const {
  BH_ASSIGN(const Fd file, Open(File(name), O_WRONLY | O_CREAT | O_TRUNC));
  if (write(file.get(), value.data(), value.size()) < 0) {
    return FailErrno("cannot write {} to {}", value, File(name).native());
  }
  return {};
}

Result<void> Cgroup::Create() const {
  if (mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) return {};
  return FailErrno("cannot create the cgroup {}", path);
}

Result<void> Cgroup::PassDown(const std::vector<std::string>& controllers) const {
  if (controllers.empty()) return {};
  return Set("cgroup.subtree_control", '+' + Join(controllers, " +"));
}

Result<void> Cgroup::Admit(pid_t pid) const { return Set("cgroup.procs", std::to_string(pid)); }

std::vector<pid_t> Cgroup::Members() const {
  std::istringstream lines(Text("cgroup.procs"));
  std::vector<pid_t> members{std::istream_iterator<pid_t>(lines), {}};
  std::erase(members, 0);  // One of another pid namespace. To kill() and Admit, 0 would mean us.
  return members;
}

Result<void> Cgroup::Remove() const {
  int number = 0;
  Await(kRemovalPatience, [&] {
    number = rmdir(path.c_str()) == 0 ? 0 : errno;
    if (number != EBUSY) return true;
    for (const pid_t member : Members()) kill(member, SIGKILL);
    return false;
  });
  if (number == 0 || number == ENOENT) return {};
  return SystemError(number, "cannot remove the cgroup " + path);
}

std::vector<std::string> Words(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::optional<uint64_t> NumberIn(const std::string& lines, std::string_view key) {
  std::istringstream stream(lines);
  std::string word;
  for (uint64_t number = 0; stream >> word >> number;) {
    if (word == key) return number;
  }
  return std::nullopt;
}

std::string ShortDigest(const std::string& text) {
  return Format("{:012x}", std::hash<std::string>()(text) >> 16);
}

bool Await(Duration patience, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Duration pause(1); !done(); pause = std::min(2 * pause, Duration(50))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

Duration ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::duration_cast<Duration>(std::chrono::seconds(time.tv_sec) +
                                              std::chrono::nanoseconds(time.tv_nsec));
}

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
