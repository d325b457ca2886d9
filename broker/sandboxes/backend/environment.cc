#include "broker/sandboxes/backend/environment.h"

#include "base/format.h"
#include "base/spawn.h"
#include "base/text.h"

namespace bulkhead::sandbox {
namespace {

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

// The words of `run` that could be programs' names. A long script is not read to its end.
std::vector<std::string> WordsOf(const std::vector<std::string>& run) {
  constexpr size_t kMostWords = 64;
  constexpr std::string_view kBetween = " \t\n;&|<>()`'\"";
  const std::string text = Join(run, " ");
  std::vector<std::string> words;
  for (size_t at = 0; at < text.size() && words.size() < kMostWords;) {
    std::string word = text.substr(at, text.find_first_of(kBetween, at) - at);
    at += word.size() + 1;
    if (word.empty() || word[0] == '.' || word.find('/') != std::string::npos) continue;
    if (word != "agentlink") words.push_back(std::move(word));
  }
  return words;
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
  if (!layout.python.empty()) {
    std::string& path = variables["PYTHONPATH"];
    path += (path.empty() ? "" : ":") + layout.python.native();
  }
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
  if (spec.purpose == Purpose::kBake) return "";
  const std::string provided = Join(spec.tools.path, ":") + ':' + kSystemPath;
  for (const std::string& word : WordsOf(spec.agent.run)) {
    // One of the system's is in a `host` sandbox already, and cannot be brought into an image.
    if (!FindOnPath(word, provided).empty()) continue;
    const fs::path found = FindOnPath(word, spec.search_path);
    if (found.empty()) continue;
    return Format("the host has {}, which `tools: [{}]` brings in", Excerpt(found.native(), 200),
                  Excerpt(word));
  }
  return "if a program was not found, `files` can bring in a script, and `tools` an install of the "
         "host's";
}

}  // namespace bulkhead::sandbox
