#include "broker/sandbox/start_frame.h"

#include "base/format.h"

namespace bulkhead::sandbox {
namespace {

constexpr const char* kPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

}  // namespace

supervisor::Start StartFrame(const LifeSpec& spec, Layout layout) {
  std::map<std::string, std::string> env = spec.agent.env;
  // `agentlink` stays on a PATH that the topology sets.
  env["PATH"] = env.contains("PATH") ? Format("{}:{}", env["PATH"], layout.programs.native())
                                     : Format("{}:{}", layout.programs.native(), kPath);
  env["AGENTLINK_NAME"] = spec.instance;
  env["AGENTLINK_SESSION"] = spec.session;
  env.insert({{"HOME", layout.home}, {"PWD", layout.workspace}, {"LANG", "C.UTF-8"}});
  // Its output is a pipe, so Python would hold back what it prints, and lose it when stopped.
  env.insert({"PYTHONUNBUFFERED", "1"});
  env.merge(layout.env);
  return {.argv = AsBytes(spec.agent.run),
          .env = std::move(env),
          .workspace = layout.workspace,
          .socket = layout.socket,
          .seed = spec.seed ? std::optional(layout.seed.native()) : std::nullopt};
}

std::vector<wire::Bytes> AsBytes(const std::vector<std::string>& words) {
  std::vector<wire::Bytes> bytes;
  bytes.reserve(words.size());
  for (const std::string& word : words) bytes.push_back({word});
  return bytes;
}

}  // namespace bulkhead::sandbox
