#include "broker/sandboxes/imports/shims.h"

#include <optional>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/spawn.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {
namespace {

// Nothing if the shim passes on to the next program on PATH.
using ShimTarget = std::optional<fs::path>;

std::string Unquoted(std::string_view text) {
  std::string value = Trimmed(text);
  if (!value.starts_with('"') && !value.starts_with('\'')) return value;
  return value.substr(1, value.find(value[0], 1) - 1);
}

std::vector<fs::path> FoldersAround(const Surroundings& surroundings) {
  std::error_code error;
  const fs::path folder = fs::canonical(surroundings.folder, error);
  return error ? std::vector<fs::path>() : Upwards(folder);
}

std::vector<std::string> PyenvVersions(const fs::path& root, const Surroundings& surroundings) {
  std::vector<std::string> versions =
      SplitSkippingEmpty(Variable(surroundings, "PYENV_VERSION"), ':');
  if (!versions.empty()) return versions;
  fs::path file = root / "version";
  for (const fs::path& folder : FoldersAround(surroundings)) {
    if (!IsFile(folder / ".python-version")) continue;
    file = folder / ".python-version";
    break;
  }
  for (const std::string& line : SplitSkippingEmpty(TextOf(file), '\n')) {
    const std::string version = Trimmed(line.substr(0, line.find('#')));
    if (!version.empty()) versions.push_back(version);
  }
  return versions;
}

// "3.12" stands for the latest 3.12.N.
ShimTarget PyenvInstall(const fs::path& versions, const std::string& version) {
  std::string best;
  for (const std::string& name : NamesIn(versions)) {
    if (name == version) return versions / name;
    if (name.starts_with(version + '.') &&
        name.find_first_not_of("0123456789.", version.size()) == std::string::npos &&
        strverscmp(name.c_str(), best.c_str()) > 0) {
      best = name;
    }
  }
  if (!best.empty()) return versions / best;
  // pyenv-virtualenv's, as in 3.12.1/envs/web.
  const bool is_env = version.find("/envs/") != std::string::npos &&
                      version.find("..") == std::string::npos && !version.starts_with('/');
  return is_env && IsFolder(versions / version) ? ShimTarget(versions / version) : std::nullopt;
}

Result<ShimTarget> BehindPyenv(const fs::path& shim, const Surroundings& surroundings) {
  const fs::path root = shim.parent_path().parent_path();
  for (const std::string& version : PyenvVersions(root, surroundings)) {
    if (version == "system") break;
    const ShimTarget install = PyenvInstall(root / "versions", version);
    if (!install) {
      return Fail(Code::kNotFound, "pyenv is set to {0}, which is missing; run `pyenv install {0}`",
                  Excerpt(version));
    }
    const fs::path program = *install / "bin" / shim.filename();
    if (IsProgram(program)) return ShimTarget(program);
  }
  return ShimTarget();
}

std::string RustupToolchain(const fs::path& home, const Surroundings& surroundings) {
  std::string chosen = Variable(surroundings, "RUSTUP_TOOLCHAIN");
  const std::string settings = TextOf(home / "settings.toml");
  for (const fs::path& folder : FoldersAround(surroundings)) {
    if (chosen.empty()) chosen = Setting(settings, folder);  // From `rustup override`.
    for (const char* name : {"rust-toolchain", "rust-toolchain.toml"}) {
      if (!chosen.empty()) return chosen;
      const std::string text = TextOf(folder / name);
      chosen = text.find('[') == std::string::npos ? Trimmed(text) : Setting(text, "channel");
    }
  }
  return chosen.empty() ? Setting(settings, "default_toolchain") : chosen;
}

Result<ShimTarget> BehindRustup(const fs::path& proxy, const Surroundings& surroundings) {
  fs::path home = Variable(surroundings, "RUSTUP_HOME");
  if (home.empty()) home = fs::path(Variable(surroundings, "HOME")) / ".rustup";
  const std::string toolchain = RustupToolchain(home, surroundings);
  if (toolchain.empty()) {
    return Fail(Code::kNotFound, "rustup has no default toolchain; run `rustup default stable`");
  }
  // rustup itself has nothing to manage in a sandbox, so it stands for the toolchain.
  const fs::path name = proxy.filename() == "rustup" ? "rustc" : proxy.filename();
  for (const std::string& installed : NamesIn(home / "toolchains")) {
    // What follows is the machine's triple. A date would make it another toolchain.
    const bool matches = installed == toolchain || (installed.starts_with(toolchain + '-') &&
                                                    isalpha(installed[toolchain.size() + 1]) != 0);
    const fs::path program = home / "toolchains" / installed / "bin" / name;
    if (matches && IsProgram(program)) return ShimTarget(program);
  }
  return Fail(Code::kNotFound, "rustup has no {} in the toolchain {}; install it with rustup",
              Printable(name.native()), Excerpt(toolchain));
}

Result<ShimTarget> Behind(const fs::path& program, const Surroundings& surroundings) {
  const fs::path folder = program.parent_path();
  std::error_code error;
  if (fs::equivalent(program, folder / "rustup", error)) return BehindRustup(program, surroundings);
  if (folder.filename() != "shims") return ShimTarget(program);
  const fs::path root = folder.parent_path();
  if (root.filename() == ".pyenv" || TextOf(program).find("pyenv") != std::string::npos) {
    return BehindPyenv(program, surroundings);
  }
  return Fail(Code::kUnsupported,
              "{} is a shim, which cannot work in a sandbox; name the folder of the install that "
              "it runs",
              Printable(program.native()));
}

}  // namespace

Result<fs::path> FindProgram(const std::string& tool, const Surroundings& surroundings) {
  std::vector<fs::path> programs;
  if (!tool.starts_with('/')) {
    for (const std::string& folder : Split(Variable(surroundings, "PATH"), ':')) {
      if (fs::path found = FindOnPath(tool, folder); !found.empty()) programs.push_back(found);
    }
  } else if (IsProgram(tool)) {
    programs = {tool};
  } else {
    return Fail(Code::kNotFound, "there is no such program or folder");
  }
  for (const fs::path& program : programs) {
    BH_ASSIGN(const ShimTarget found, Behind(program, surroundings));
    if (found) return *found;
  }
  if (!programs.empty()) {
    return Fail(Code::kNotFound,
                "the version that pyenv is set to lacks it; choose another with `pyenv local`");
  }
  return Fail(Code::kNotFound, "it is not on PATH; install it, or give its path");
}

std::string Variable(const Surroundings& surroundings, const char* name) {
  const auto found = surroundings.env.find(name);
  return found == surroundings.env.end() ? "" : found->second;
}

std::string Setting(const std::string& text, const std::string& key) {
  for (const std::string& line : SplitSkippingEmpty(text, '\n')) {
    const size_t equals = line.find('=');
    if (equals != std::string::npos && Unquoted(line.substr(0, equals)) == key) {
      return Unquoted(line.substr(equals + 1));
    }
  }
  return {};
}

}  // namespace bulkhead::imports
