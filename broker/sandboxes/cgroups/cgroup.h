#pragma once

// The cgroup file systems, of v1 and v2, and one folder of them. Everything here blocks, and may
// run on any thread.

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "base/time.h"
#include "protocol/wire/fields.h"

namespace bulkhead::cgroups {

// One folder of a cgroup file system.
struct Cgroup {
  fs::path File(std::string_view name) const;
  Cgroup Child(std::string_view name) const { return {File(name), v2}; }
  Cgroup Parent() const { return {fs::path(path).parent_path(), v2}; }
  std::string name() const { return fs::path(path).filename(); }
  bool Has(std::string_view name) const;

  // A control file's content, or an empty string if it cannot be read.
  std::string Text(std::string_view name) const;
  std::optional<uint64_t> Number(std::string_view name) const;
  // The number for a key, from a file with lines of "key number".
  std::optional<uint64_t> Number(std::string_view name, std::string_view key) const;
  Result<void> Set(std::string_view name, std::string_view value) const;

  // Succeeds if the cgroup exists already.
  Result<void> Create() const;
  // Gives the child cgroups those controllers. Only v2 needs this.
  Result<void> PassDown(const std::vector<std::string>& controllers) const;
  Result<void> Admit(pid_t pid) const;
  std::vector<pid_t> Members() const;
  // Kills the members first. Succeeds if the cgroup is gone, and gives up after a few seconds.
  Result<void> Remove() const;

  std::string path;
  bool v2 = false;

  BH_FIELDS(path, v2)
};

std::vector<std::string> Words(const std::string& text);
// The number for a key, from lines of "key number".
std::optional<uint64_t> NumberIn(const std::string& lines, std::string_view key);
// For the name of a cgroup that each broker of one home must arrive at.
std::string ShortDigest(const std::string& text);

// Polls for a change that the kernel makes without notice. False if `patience` ran out.
bool Await(Duration patience, const std::function<bool()>& done);

// The CPU time of this thread, by which a watch paces itself whatever the machine's load.
Duration ThreadTime();

// Stands for cgroups v2 where a v1 controller is named.
inline constexpr const char* kUnified = "";

// The cgroup file systems that are mounted.
class Hierarchies {
 public:
  explicit Hierarchies(fs::path proc);

  // The highest cgroup that is visible.
  std::optional<Cgroup> Top(const std::string& controller) const;
  // The cgroup that a process is in.
  std::optional<Cgroup> Locate(const std::string& controller, pid_t pid) const;
  std::optional<Cgroup> Own(const std::string& controller) const;
  // The cgroups whose limits hold for this process, the innermost first. They are of v2 unless v1
  // has the controller.
  std::vector<Cgroup> OwnAndAbove(const std::string& controller) const;

 private:
  struct Mount {
    fs::path at;
    fs::path root;  // The cgroup that is mounted at `at`.
  };

  std::optional<Cgroup> Find(const std::string& controller, const std::string& process) const;

  fs::path proc_;
  std::map<std::string, Mount> mounts_;
};

}  // namespace bulkhead::cgroups
