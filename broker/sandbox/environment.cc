#include "broker/sandbox/environment.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/sandbox/probe.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using Variables = std::map<std::string, std::string>;

constexpr const char* kSystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

void Override(Variables& variables, const Variables& others) {
  for (const auto& [name, value] : others) variables[name] = value;
}

// A PATH that the topology or an image sets keeps its order, and is only added to.
std::string PathOf(const LifeSpec& spec, const Layout& layout, const Variables& variables) {
  std::vector<std::string> folders = spec.tools.path;
  const std::string installed = fs::path(variables.at("HOME")) / ".local/bin";
  if (const auto chosen = variables.find("PATH"); chosen != variables.end()) {
    folders.insert(folders.end(), {chosen->second, installed, layout.programs});
  } else {
    folders.insert(folders.end(), {layout.programs, installed, kSystemPath});
  }
  return Join(folders, ":");
}

// Of a string `run`, its first word.
std::string ProgramOf(const std::vector<std::string>& run) {
  if (run.size() != 3 || fs::path(run[0]).filename() != "sh" || run[1] != "-c") {
    return run.empty() ? "" : run[0];
  }
  std::string_view script = run[2];
  if (script.starts_with("exec ")) script.remove_prefix(5);
  return std::string(script.substr(0, script.find_first_of(" \t\n;&|<>")));
}

}  // namespace

Variables EnvironmentOf(const LifeSpec& spec, const Layout& layout) {
  Variables variables = {
      {"HOME", layout.home},
      {"PWD", WorkingFolderOf(spec, layout)},
      {"LANG", "C.UTF-8"},
      // Its output is a pipe, so Python would hold back what it prints, and lose it when stopped.
      {"PYTHONUNBUFFERED", "1"},
  };
  for (const Variables* others :
       {&layout.env, &spec.root.env, &spec.tools.env, &spec.env, &spec.agent.env}) {
    Override(variables, *others);
  }
  variables["PATH"] = PathOf(spec, layout, variables);
  variables["AGENTLINK_NAME"] = spec.instance;
  variables["AGENTLINK_SESSION"] = spec.session;
  return variables;
}

fs::path WorkingFolderOf(const LifeSpec& spec, const Layout& layout) {
  const bool has_own_files = !spec.agent.files.empty() || spec.agent.workspace;
  return spec.root.workdir.empty() || has_own_files ? layout.workspace
                                                    : fs::path(spec.root.workdir);
}

std::string SuggestTools(const LifeSpec& spec) {
  const std::string program = ProgramOf(spec.agent.run);
  if (program.empty() || program.find('/') != std::string::npos ||
      std::ranges::count(spec.agent.tools, program) > 0) {
    return "";
  }
  const fs::path found = FindOnPath(program, spec.search_path);
  std::error_code error;
  // One of the system's is in a `host` sandbox already, and cannot be brought into an image.
  if (found.empty() || fs::canonical(found, error).native().starts_with("/usr/")) return "";
  return Format("the host has {}, which `tools: [{}]` brings in", Excerpt(found.native(), 200),
                Excerpt(program));
}

}  // namespace bulkhead::sandbox
