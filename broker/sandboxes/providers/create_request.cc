#include "broker/sandboxes/providers/create_request.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/local/seccomp.h"

namespace bulkhead::providers {
namespace {

namespace fs = std::filesystem;

Result<std::string> LayersOf(const sandbox::LifeSpec& spec) {
  std::vector<std::string> folders;
  for (const std::string& name : spec.root.layers) {
    const sandbox::Layer layer{spec.layers / name};
    std::error_code error;
    if (fs::exists(layer.root(), error)) {
      folders.insert(folders.begin(), JsonText(layer.root().native()));
    } else if (!fs::exists(layer.folder, error)) {
      return Fail(Code::kNotFound,
                  "{} is missing from the template cache; `bulkhead up FILE --name SESSION` makes "
                  "it again",
                  layer.folder.native());
    }
  }
  return folders.empty() ? "null" : JsonList(folders);
}

std::string LimitsOf(const topologies::Resources& limits) {
  JsonFields fields;
  const auto add = [&](const char* key, const auto& limit) {
    if (limit) fields.emplace_back(key, Format("{}", *limit));
  };
  add("memory", limits.memory);
  add("cpus", limits.cpus);
  add("processes", limits.processes);
  add("disk", limits.disk);
  return JsonObject(fields);
}

Result<std::string> MountsOf(const topologies::Agent& agent) {
  std::vector<std::string> mounts;
  for (const topologies::Mount& mount : agent.mounts) {
    std::error_code error;
    const fs::path from = fs::canonical(mount.from, error);
    if (error) return SystemError(error.value(), "cannot mount " + mount.from.native());
    mounts.push_back(
        JsonObject({{"from", JsonText(from.native())}, {"to", JsonText(mount.to.native())}}));
  }
  return JsonList(mounts);
}

}  // namespace

Result<JsonFields> OrderFor(const sandbox::LifeSpec& spec, const std::string& image,
                            const fs::path& agentlink) {
  BH_ASSIGN(const std::string layers, image.empty() ? LayersOf(spec) : std::string("null"));
  BH_ASSIGN(const std::string mounts, MountsOf(spec.agent));
  static const Result<std::string> kFilter = sandbox::BuildSeccompFilter(false);
  BH_TRY(kFilter);
  return JsonFields{{"session", JsonText(spec.session)},
                    {"agent", JsonText(spec.instance)},
                    {"agentlink", JsonText(agentlink.native())},
                    {"image", image.empty() ? "null" : JsonText(image)},
                    {"layers", layers},
                    {"user", JsonText(spec.agent.root ? "root" : "agent")},
                    {"limits", LimitsOf(spec.agent.limits)},
                    {"mounts", mounts},
                    {"seccomp", JsonText(Hex(*kFilter))}};
}

Result<BoxPaths> ReadInside(const std::string& printed) {
  if (printed.empty()) return Error{Code::kDead, "`create` gave no answer"};
  BoxPaths inside;
  BH_TRY(ReadAnswer("create", printed, [&](const topologies::Value& answer) {
    const auto folder = [&](std::string_view key, const char* otherwise) {
      std::string path = answer.Find(key).Text().value_or(otherwise);
      if (!path.starts_with('/')) answer.Report(Format("\"{}\" must be an absolute path", key));
      return path;
    };
    inside = {folder("programs", ""), folder("run", ""), folder("workspace", "/workspace"),
              folder("home", "/home/agent")};
    for (const auto& [name, value] : answer.Find("env").Entries("an object")) {
      inside.env[name.node()->text] = value.Text().value_or("");
    }
  }));
  return inside;
}

}  // namespace bulkhead::providers
