#pragma once

// The records of an agent's `tools`: installs of the host's that its sandbox sees, read-only.

#include <map>
#include <string>
#include <vector>

#include "protocol/wire/fields.h"

namespace bulkhead::imports {

// What decides which install a name stands for, for whoever starts a session.
struct Surroundings {
  // `folder` is the topology file's.
  static Surroundings OfThisProcess(const std::string& folder);

  // PATH, HOME and the few variables by which pyenv and rustup choose a version. None is secret.
  std::map<std::string, std::string> env;
  std::string folder;  // Where the search for .python-version and rust-toolchain.toml begins.

  bool operator==(const Surroundings&) const = default;
  BH_FIELDS(env, folder)
};

// One entry of `tools`, for `bulkhead check` to show.
struct Install {
  std::string tool;  // As it was asked for.
  std::string kind;  // "pyenv", "uv", "nvm", "rustup", "venv", "system", "program" or "folder".
  std::vector<std::string> exposes;  // Empty for one that is wholly in the host's /usr.

  bool operator==(const Install&) const = default;
  BH_FIELDS(tool, kind, exposes)
};

// A sandbox is given `mounts`, then `symlinks`, then `masked`. All paths are absolute.
struct Tools {
  std::vector<Install> installs;
  // Files and folders, each mounted read-only at its own path. None has a symlink on its way, or
  // lies in another or in /usr.
  std::vector<std::string> mounts;
  // The target of each symlink to create, by its path. None lies in a mount or in /usr.
  std::map<std::string, std::string> symlinks;
  // Regular files within `mounts` that may hold credentials, each to be covered by an empty one.
  std::vector<std::string> masked;
  std::vector<std::string> path;           // To go at the front of PATH, in this order.
  std::map<std::string, std::string> env;  // The agent's own `env` overrides these.

  bool operator==(const Tools&) const = default;
  BH_FIELDS(installs, mounts, symlinks, masked, path, env)
};

}  // namespace bulkhead::imports
