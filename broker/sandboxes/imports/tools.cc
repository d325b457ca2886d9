#include "broker/sandboxes/imports/tools.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/spawn.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/imports/shims.h"

namespace bulkhead::imports {
namespace {

constexpr auto kSystem = std::to_array<const char*>(
    {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives"});

// Where installers and package managers keep logins and index URLs, from an install's top.
constexpr auto kCredentials = std::to_array<const char*>({"pip.conf",
                                                          "etc/pip.conf",
                                                          ".pypirc",
                                                          "uv.toml",
                                                          "uv-receipt.toml",
                                                          "pipx_metadata.json",
                                                          ".condarc",
                                                          "condarc",
                                                          ".npmrc",
                                                          "etc/npmrc",
                                                          "npm/npmrc",
                                                          "lib/node_modules/npm/npmrc",
                                                          ".yarnrc",
                                                          ".yarnrc.yml",
                                                          "credentials",
                                                          "credentials.toml",
                                                          ".env",
                                                          ".envrc",
                                                          ".netrc",
                                                          ".git-credentials",
                                                          ".git/config"});

bool IsInAny(const fs::path& path, const auto& folders) {
  return std::ranges::any_of(folders, [&](const auto& folder) { return IsWithin(path, folder); });
}

// Whether a sandbox on the host's system has that path already.
bool IsSystem(const fs::path& path) { return IsInAny(path, kSystem); }

// The parts of the host's file system that a sandbox is to see, each at its own path.
class ExposedPaths {
 public:
  // Gives `path` without symlinks. The symlinks on its way will be in the sandbox too.
  Result<fs::path> Follow(const fs::path& path) {
    int symlinks = 0;
    return Follow(path, symlinks);
  }

  // Gives a symlink's target, as an absolute path. The symlink will be in the sandbox too.
  Result<fs::path> FollowOnce(const fs::path& symlink) {
    std::error_code error;
    const fs::path target = fs::read_symlink(symlink, error);
    if (error) return SystemError(error.value(), "cannot read " + Printable(symlink.native()));
    symlinks_[symlink] = target;
    return symlink.parent_path() / target;
  }

  // `real` has no symlinks. The files in it that are known to hold credentials are masked.
  void Add(const fs::path& real) {
    if (IsSystem(real)) return;
    parts_.insert(real);
    for (const char* name : kCredentials) Mask(real / name);
    if (real.filename() != ".cargo") return;
    for (const char* name : {"config", "config.toml"}) Mask(real / name);
  }

  void Mask(const fs::path& file) {
    std::error_code error;
    if (const fs::path real = fs::canonical(file, error); IsFile(real)) masked_.insert(real);
  }

  void Merge(const ExposedPaths& other) {
    parts_.insert(other.parts_.begin(), other.parts_.end());
    symlinks_.insert(other.symlinks_.begin(), other.symlinks_.end());
    masked_.insert(other.masked_.begin(), other.masked_.end());
  }

  std::vector<std::string> Mounts() const {
    std::vector<std::string> mounts;
    for (const fs::path& part : parts_) {  // A folder comes right before what it holds.
      if (mounts.empty() || !IsWithin(part, mounts.back())) mounts.push_back(part);
    }
    return mounts;
  }

  // Sets `mounts`, `symlinks` and `masked`.
  void Fill(Tools& tools) const {
    tools.mounts = Mounts();
    for (const auto& [path, target] : symlinks_) {
      if (!IsSystem(path) && !IsInAny(path, tools.mounts)) tools.symlinks[path] = target;
    }
    for (const fs::path& file : masked_) {
      if (IsInAny(file, tools.mounts)) tools.masked.push_back(file);
    }
  }

 private:
  Result<fs::path> Follow(const fs::path& path, int& symlinks) {
    fs::path real = "/";
    for (const std::string& part : SplitSkippingEmpty(path.native(), '/')) {
      if (part == ".") continue;
      real = part == ".." ? real.parent_path() : real / part;
      std::error_code error;
      if (!fs::is_symlink(real, error)) continue;
      if (++symlinks > kMaxSymlinks) return SystemError(ELOOP, Printable(path.native()));
      BH_ASSIGN(const fs::path target, FollowOnce(real));
      BH_ASSIGN(real, Follow(target, symlinks));
    }
    return real;
  }

  std::set<fs::path> parts_;
  std::map<std::string, std::string> symlinks_;
  std::set<fs::path> masked_;
};

constexpr auto kVariables = std::to_array<const char*>(
    {"PATH", "HOME", "PYENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"});
constexpr auto kOnEveryPath = std::to_array<std::string_view>(
    {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"});
constexpr auto kVenvParts =
    std::to_array<std::string_view>({"pyvenv.cfg", "bin", "include", "lib", "lib64", "share"});
// The other names at the top of a venv, which are harmless, or are masked.
constexpr auto kVenvExtras =
    std::to_array<std::string_view>({".gitignore", ".lock", "CACHEDIR.TAG", "man", "pip.conf",
                                     "uv-receipt.toml", "pipx_metadata.json"});

bool Has(const auto& items, std::string_view item) {
  return std::ranges::find(items, item) != items.end();
}

// Who made the install whose top is `folder`, or nothing.
std::string_view MakerOf(const fs::path& folder) {
  if (!IsFolder(folder / "bin")) return {};
  if (IsFile(folder / "pyvenv.cfg")) return "venv";
  const std::string name = folder.filename();
  const fs::path parent = folder.parent_path();
  if (parent.filename() == "versions" && IsFolder(parent.parent_path() / "shims")) return "pyenv";
  if (parent.filename() == "node" && parent.parent_path().filename() == "versions") return "nvm";
  if (parent.filename() == "toolchains" && IsFile(folder / "bin/rustc")) return "rustup";
  const bool is_python =
      name.starts_with("cpython-") || name.starts_with("pypy-") || name.starts_with("graalpy-");
  return is_python && name.find("-linux-") != std::string::npos ? "uv" : "";
}

// The top of the install that has this folder as its top or its bin.
std::optional<fs::path> InstallAt(const fs::path& folder) {
  if (!MakerOf(folder).empty()) return folder;
  if (folder.filename() != "bin" || MakerOf(folder.parent_path()).empty()) return std::nullopt;
  return folder.parent_path();
}

// The words after #! in a script.
std::vector<std::string> InterpreterOf(const fs::path& program) {
  std::array<char, 256> start{};
  const Result<Fd> file = Open(program, O_RDONLY);
  if (!file || read(file->get(), start.data(), start.size() - 1) < 0) return {};
  const std::string_view text = start.data();
  if (!text.starts_with("#!")) return {};
  return SplitSkippingEmpty(Trimmed(text.substr(2, text.find('\n') - 2)), ' ');
}

// Works out what one entry of `tools` needs.
class Finder {
 public:
  Finder(const Surroundings& surroundings, Tools& tools)
      : surroundings_(surroundings), tools_(tools) {}

  Result<void> Add(const std::string& tool, ExposedPaths& all) {
    const bool is_folder = tool.starts_with('/') && IsFolder(tool);
    BH_TRY(is_folder ? AddFolder(tool) : AddCommand(tool));
    std::vector<std::string> exposes = exposure_.Mounts();
    std::error_code error;
    const fs::path home = fs::canonical(Variable(surroundings_, "HOME"), error);
    for (const std::string& mount : exposes) {
      if (mount != "/" && !IsWithin(home, mount)) continue;
      return Fail(Code::kInvalid, "that would expose all of your home; name the install itself");
    }
    if (kind_.empty()) kind_ = exposes.empty() ? "system" : is_folder ? "folder" : "program";
    tools_.installs.push_back({tool, kind_, std::move(exposes)});
    all.Merge(exposure_);
    return {};
  }

 private:
  Result<void> AddFolder(const fs::path& folder) {
    BH_ASSIGN(const fs::path real, exposure_.Follow(folder));
    if (const std::optional<fs::path> top = InstallAt(real)) {
      BH_TRY(AddInstall(*top));
      return PutOnPath(*top / "bin");
    }
    exposure_.Add(real);
    return PutOnPath(IsFolder(real / "bin") ? real / "bin" : real);
  }

  Result<void> AddCommand(const std::string& tool) {
    BH_ASSIGN(const fs::path program, FindProgram(tool, surroundings_));
    BH_ASSIGN(const fs::path folder, exposure_.Follow(program.parent_path()));
    BH_TRY(PutOnPath(folder));
    return AddProgram(program);
  }

  // Exposes a program, each symlink that leads to it, and each install that holds such a symlink.
  Result<void> AddProgram(const fs::path& program) {
    if (!IsProgram(program) || !seen_.insert(program).second) return {};
    BH_ASSIGN(const fs::path folder, exposure_.Follow(program.parent_path()));
    const fs::path file = folder / program.filename();
    BH_TRY(AddInstallAround(folder));
    std::error_code error;
    if (fs::is_symlink(file, error)) {
      BH_ASSIGN(const fs::path target, exposure_.FollowOnce(file));
      return AddProgram(target);
    }
    exposure_.Add(file);
    return IsSystem(file) ? Result<void>() : AddInterpreter(InterpreterOf(file));
  }

  Result<void> AddInterpreter(const std::vector<std::string>& words) {
    if (words.empty() || !words[0].starts_with('/')) return {};
    if (fs::path(words[0]).filename() != "env") return AddProgram(words[0]);
    const auto name = std::find_if(words.begin() + 1, words.end(), [](const std::string& word) {
      return !word.starts_with('-') && word.find('=') == std::string::npos;
    });
    // One that an earlier tool provides will do, and one that the host lacks may be a template's.
    if (name == words.end() || !FindOnPath(*name, Join(tools_.path, ":")).empty() ||
        !FindProgram(*name, surroundings_)) {
      return {};
    }
    return AddCommand(*name);
  }

  // What a program in `folder` cannot run without.
  Result<void> AddInstallAround(const fs::path& folder) {
    if (const std::optional<fs::path> top = InstallAt(folder)) return AddInstall(*top);
    for (const fs::path& above : Upwards(folder)) {
      if (above.filename() == "node_modules") exposure_.Add(above);
    }
    return {};
  }

  Result<void> AddInstall(const fs::path& top) {
    if (!seen_.insert(top).second) return {};
    const std::string_view maker = MakerOf(top);
    if (kind_.empty()) kind_ = IsFile(top / "uv-receipt.toml") ? "uv" : maker;
    if (maker == "venv") return AddVenv(top);
    exposure_.Add(top);
    return {};
  }

  Result<void> AddVenv(const fs::path& top) {
    // `python -m venv .` puts one among a project's own files.
    const std::vector<std::string> names = NamesIn(top);
    const bool is_alone = std::ranges::all_of(
        names, [](const auto& name) { return Has(kVenvParts, name) || Has(kVenvExtras, name); });
    if (is_alone) exposure_.Add(top);
    for (const std::string& name : names) {
      if (!Has(kVenvParts, name)) continue;
      std::error_code error;
      if (fs::is_symlink(top / name, error)) {
        BH_TRY(exposure_.FollowOnce(top / name));
      } else {
        exposure_.Add(top / name);
      }
    }
    // People add their keys to these, and the venv is active without them.
    for (const std::string& name : NamesIn(top / "bin")) {
      if (fs::path(name).stem() == "activate" || name == "preactivate" || name == "postactivate") {
        exposure_.Mask(top / "bin" / name);
      }
    }
    return AddBasePython(top);
  }

  Result<void> AddBasePython(const fs::path& venv) {
    const fs::path python = venv / "bin/python";
    if (!IsProgram(python)) {
      return Fail(Code::kNotFound, "the interpreter of {} is gone; make the venv again",
                  Printable(venv.native()));
    }
    BH_TRY(AddProgram(python));
    BH_ASSIGN(const fs::path real, exposure_.Follow(python));
    std::vector<fs::path> bins = {real.parent_path()};
    // With --copies, only this says where the standard library is.
    if (const fs::path home = Setting(TextOf(venv / "pyvenv.cfg"), "home"); home.is_absolute()) {
      BH_ASSIGN(bins.emplace_back(), exposure_.Follow(home));
    }
    for (const fs::path& bin : bins) {
      if (const std::optional<fs::path> top = InstallAt(bin)) {
        BH_TRY(AddInstall(*top));
        continue;
      }
      // Its prefix may be ~/.local, where much else lives.
      const fs::path lib = bin.parent_path() / "lib";
      const auto is_library = [&](const std::string& name) { return IsFile(lib / name / "os.py"); };
      if (std::ranges::none_of(NamesIn(lib), is_library)) continue;
      BH_ASSIGN(const fs::path real_lib, exposure_.Follow(lib));
      exposure_.Add(real_lib);
    }
    return {};
  }

  Result<void> PutOnPath(const fs::path& folder) {
    const std::string& name = folder.native();
    if (name.find(':') != std::string::npos) {
      return Fail(Code::kInvalid, "{} has a colon, so it cannot be on PATH; rename it",
                  Printable(name));
    }
    if (!Has(kOnEveryPath, name) && !Has(tools_.path, name)) tools_.path.push_back(name);
    if (const std::optional<fs::path> top = InstallAt(folder); top && MakerOf(*top) == "venv") {
      tools_.env.emplace("VIRTUAL_ENV", *top);
    }
    return {};
  }

  const Surroundings& surroundings_;
  Tools& tools_;
  ExposedPaths exposure_;
  std::string kind_;  // Of the first install that it came upon.
  std::set<fs::path> seen_;
};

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

Surroundings Surroundings::OfThisProcess(const std::string& folder) {
  Surroundings surroundings{.folder = folder};
  for (const char* name : kVariables) {
    if (const char* value = std::getenv(name)) surroundings.env[name] = value;
  }
  return surroundings;
}

Result<Tools> FindTools(const std::vector<std::string>& tools, const Surroundings& surroundings) {
  Tools found;
  ExposedPaths exposure;
  for (const std::string& tool : tools) {
    if (const Result<void> added = Finder(surroundings, found).Add(tool, exposure); !added) {
      return Fail(Code::kInvalid, "cannot use the tool {}: {}", Printable(tool),
                  added.error().message);
    }
  }
  exposure.Fill(found);
  return found;
}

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
