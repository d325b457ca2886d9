
#include <algorithm>

#include "base/fs/files.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/imports/tools.h"

namespace bulkhead::imports {
namespace {

namespace fs = std::filesystem;

// The folders that one file of site-packages makes Python import from.
std::vector<fs::path> ImportRootsIn(const fs::path& file) {
  const std::string name = file.filename();
  const bool is_finder = name.starts_with("__editable__") && name.ends_with("_finder.py");
  std::vector<fs::path> roots;
  if (!is_finder && !name.ends_with(".pth")) return roots;
  for (const std::string& line : SplitSkippingEmpty(TextOf(file), '\n')) {
    if (!is_finder && line.starts_with('/')) roots.emplace_back(Trimmed(line));
    if (!is_finder || !line.starts_with("MAPPING")) continue;
    // From setuptools: MAPPING = {'package': '/project/package'}
    for (const std::string& quoted : SplitSkippingEmpty(line, '\'')) {
      if (quoted.starts_with('/')) roots.push_back(fs::path(quoted).parent_path());
    }
  }
  return roots;
}

std::vector<fs::path> ImportRootsOf(const fs::path& venv) {
  std::vector<fs::path> roots;
  for (const std::string& python : NamesIn(venv / "lib")) {
    const fs::path packages = venv / "lib" / python / "site-packages";
    for (const std::string& name : NamesIn(packages)) {
      std::ranges::move(ImportRootsIn(packages / name), std::back_inserter(roots));
    }
  }
  return roots;
}

}  // namespace

void PointEditablesAtCopy(const fs::path& workspace, Tools& tools) {
  const auto venv = tools.env.find("VIRTUAL_ENV");
  std::error_code error;
  const fs::path project = fs::canonical(workspace, error);
  if (error || venv == tools.env.end()) return;
  std::vector<std::string> copies;
  for (const fs::path& root : ImportRootsOf(venv->second)) {
    const fs::path real = fs::canonical(root, error);
    if (error || !IsWithin(real, project) || IsWithin(real, venv->second)) continue;
    fs::path copy = "/workspace";
    if (real != project) copy /= real.lexically_relative(project);
    if (std::ranges::count(copies, copy.native()) == 0) copies.push_back(copy);
  }
  if (!copies.empty()) tools.env["PYTHONPATH"] = Join(copies, ":");
}

}  // namespace bulkhead::imports
