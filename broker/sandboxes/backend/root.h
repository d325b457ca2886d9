#pragma once

// The shared, unchanging layers of files that a sandbox starts from.

#include <map>
#include <string>
#include <vector>

#include "base/path.h"
#include "protocol/wire/fields.h"

namespace bulkhead::sandbox {

// A folder that never changes, and that any number of sandboxes share copy-on-write. Each of its
// parts may be missing.
struct Layer {
  fs::path root() const { return folder / "root"; }
  fs::path workspace() const { return folder / "workspace"; }
  fs::path home() const { return folder / "home"; }

  fs::path folder;
};

// What a sandbox's files start from. The default is the plain `host`.
struct Root {
  std::vector<std::string> layers;  // By name, the uppermost first.
  bool is_image = false;  // The last layer is a whole system. Otherwise the host's /usr is.
  std::map<std::string, std::string> env;  // The image's, and over that each template's.
  std::string workdir;                     // The image's, or empty.

  bool operator==(const Root&) const = default;
  BH_FIELDS(layers, is_image, env, workdir)
};

}  // namespace bulkhead::sandbox
