#include "broker/home/config.h"

#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "topologies/document.h"
#include "topologies/names.h"
#include "topologies/values.h"

namespace bulkhead {
namespace {

using topologies::Fields;
using topologies::Value;

constexpr uint64_t kLargestFile = kMiB;
constexpr uint64_t kLargestUid = 0xffff'fffe;  // One more means "no change" to the kernel.
constexpr uint64_t kTiB = 1024 * kGiB;

struct LimitKey {
  std::string_view name;
  uint64_t Limits::*member;
  std::optional<uint64_t> (Value::*read)(uint64_t, uint64_t) const;
  uint64_t min;
  uint64_t max;
};

constexpr std::array<LimitKey, 14> kLimitKeys = {{
    {"body", &Limits::body, &Value::Size, kKiB, 256 * kMiB},
    {"nesting", &Limits::nesting, &Value::Count, 1, 512},
    {"mailbox_messages", &Limits::mailbox_messages, &Value::Count, 1, 1'000'000'000},
    {"mailbox_size", &Limits::mailbox_size, &Value::Size, kKiB, kTiB},
    {"connections", &Limits::connections, &Value::Count, 1, 65'536},
    {"waiting_calls", &Limits::waiting_calls, &Value::Count, 1, 10'000'000},
    {"remembered_calls", &Limits::remembered_calls, &Value::Count, 1, 100'000'000},
    {"tree_entries", &Limits::tree_entries, &Value::Count, 1, 100'000'000},
    {"artifacts", &Limits::artifacts, &Value::Size, kKiB, 1024 * kTiB},
    {"output", &Limits::output, &Value::Size, kKiB, kTiB},
    {"journal", &Limits::journal, &Value::Size, kKiB, kTiB},
    {"recordings", &Limits::recordings, &Value::Size, kKiB, kTiB},
    {"topology", &Limits::topology, &Value::Size, kKiB, 64 * kMiB},
    {"agents", &Limits::agents, &Value::Count, 1, 1'000'000},
}};
static_assert(sizeof(Limits) == kLimitKeys.size() * sizeof(uint64_t), "every limit needs a key");

Limits ReadLimits(const Value& map) {
  std::vector<std::string_view> names;
  names.reserve(kLimitKeys.size());
  for (const LimitKey& key : kLimitKeys) names.push_back(key.name);
  const Fields fields = map.Map(names);
  Limits limits;
  for (const LimitKey& key : kLimitKeys) {
    limits.*key.member =
        (fields[key.name].*key.read)(key.min, key.max).value_or(limits.*key.member);
  }
  return limits;
}

// The XDG specification has a relative path ignored.
std::optional<fs::path> FolderFromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && value[0] == '/' ? std::optional<fs::path>(value) : std::nullopt;
}

}  // namespace

Result<Config> ParseConfig(std::string_view text, const fs::path& path) {
  topologies::Problems problems;
  const topologies::NodePtr root = topologies::ParseDocument(text, path, kLargestFile, problems);
  const Fields fields = Value(root.get(), "", problems)
                            .Map({"limits", "idle_exit", "idle_replica", "sandbox_uid",
                                  "template_cache", "bake_timeout", "sandboxes", "log_format"});
  fields["sandboxes"].Map({topologies::kSandboxNames.begin() + topologies::kFirstProvider,
                           topologies::kSandboxNames.end()});
  Config config{.path = path, .document = root};
  config.limits = ReadLimits(fields["limits"]);
  config.idle_exit = fields["idle_exit"].Time(Duration(100)).value_or(config.idle_exit);
  config.idle_replica = fields["idle_replica"].Time(Duration(10)).value_or(config.idle_replica);
  config.sandbox_uid = fields["sandbox_uid"].Count(1, kLargestUid).value_or(config.sandbox_uid);
  config.template_cache =
      fields["template_cache"].Size(0, 1024 * kTiB).value_or(config.template_cache);
  config.bake_timeout = fields["bake_timeout"].Time().value_or(config.bake_timeout);
  config.log_format =
      fields["log_format"].Choice<LogFormat>(kLogFormatNames).value_or(config.log_format);
  if (!problems.empty()) return problems.ToError(path);
  return config;
}

Result<Config> LoadConfig() {
  std::optional<fs::path> folder = FolderFromEnvironment("XDG_CONFIG_HOME");
  if (!folder) {
    const std::optional<fs::path> home = FolderFromEnvironment("HOME");
    if (!home) return Config();
    folder = *home / ".config";
  }
  const fs::path path = *folder / "bulkhead" / "config.yaml";
  // A folder that cannot be searched, such as another user's home, holds no config of ours.
  if (std::error_code error; !fs::exists(fs::symlink_status(path, error))) return Config();
  BH_ASSIGN(const std::string text, ReadFile(path, kLargestFile));
  return ParseConfig(text, path);
}

}  // namespace bulkhead
