#include "broker/sandboxes/providers/create_request.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/local/seccomp.h"

namespace bulkhead::providers {
namespace {

struct CreateAnswer {
  std::string programs;
  std::string run;
  std::string workspace = "/workspace";
  std::string home = "/home/agent";
  std::map<std::string, wire::Body> env;

  BH_FIELDS(programs, run, workspace, home, env)
};

// The lowest first.
Result<std::vector<std::string>> LayersOf(const sandbox::LifeSpec& spec) {
  std::vector<std::string> folders;
  for (const std::string& name : spec.root.layers) {
    const sandbox::Layer layer{spec.layers / name};
    std::error_code error;
    if (fs::exists(layer.root(), error)) {
      folders.insert(folders.begin(), layer.root());
    } else if (!fs::exists(layer.folder, error)) {
      return Fail(Code::kNotFound,
                  "{} is missing from the template cache; `bulkhead up FILE --name SESSION` makes "
                  "it again",
                  layer.folder.native());
    }
  }
  return folders;
}

Result<std::vector<VerbFields::BoxMount>> MountsOf(const topologies::Agent& agent) {
  std::vector<VerbFields::BoxMount> mounts;
  for (const topologies::Mount& mount : agent.mounts) {
    std::error_code error;
    const fs::path from = fs::canonical(mount.from, error);
    if (error) return SystemError(error.value(), "cannot mount " + mount.from.native());
    mounts.push_back({from, mount.to});
  }
  return mounts;
}

wire::Body NullIfEmpty(const auto& value) {
  return AsValue(value.empty() ? std::nullopt : std::optional(value));
}

}  // namespace

Result<VerbFields> OrderFor(const sandbox::LifeSpec& spec, const std::string& image,
                            const fs::path& agentlink) {
  BH_ASSIGN(const auto layers, image.empty() ? LayersOf(spec) : std::vector<std::string>());
  BH_ASSIGN(const auto mounts, MountsOf(spec.agent));
  static const Result<std::string> kFilter = sandbox::BuildSeccompFilter(false);
  BH_TRY(kFilter);
  const topologies::Resources& wanted = spec.agent.limits;
  VerbFields::BoxLimits limits{
      .memory = wanted.memory, .processes = wanted.processes, .disk = wanted.disk};
  if (wanted.cpus) limits.cpus = AsNumber(*wanted.cpus);
  return VerbFields{.session = spec.session,
                    .agent = spec.instance,
                    .agentlink = agentlink.native(),
                    .image = NullIfEmpty(image),
                    .layers = NullIfEmpty(layers),
                    .user = spec.agent.root ? "root" : "agent",
                    .limits = limits,
                    .mounts = mounts,
                    .seccomp = Hex(*kFilter)};
}

Result<BoxPaths> ReadInside(const std::string& printed) {
  if (printed.empty()) return Error{Code::kDead, "`create` gave no answer"};
  BH_ASSIGN(const CreateAnswer answer, ReadAnswer<CreateAnswer>("create", printed));
  BoxPaths inside{answer.programs, answer.run, answer.workspace, answer.home};
  for (const auto& [key, path] : {std::pair("programs", inside.programs),
                                  {"run", inside.run},
                                  {"workspace", inside.workspace},
                                  {"home", inside.home}}) {
    if (path.starts_with('/') && path.find('\0') == std::string::npos) continue;
    return WrongAnswer("create", Format("\"{}\" must be an absolute path", key));
  }
  for (const auto& [name, value] : answer.env) {
    if ((inside.env[name] = TextOf(value)).find('\0') == std::string::npos) continue;
    return WrongAnswer("create", name + ": text cannot contain a NUL character");
  }
  return inside;
}

}  // namespace bulkhead::providers
