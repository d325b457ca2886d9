#pragma once

// How `bulkhead template` is told of the entries in the cache of templates.

#include <cstdint>
#include <string>
#include <vector>

#include "base/time.h"
#include "protocol/wire/fields.h"

namespace bulkhead::templates {

enum class Kind { kTemplate, kImage, kWorkspace };
BH_ENUM_NAMES(Kind, "template", "image", "workspace")

// One entry of the cache.
struct TemplateListing {
  std::string key;  // 64 hex digits.
  Kind kind = Kind::kTemplate;
  std::string name;   // The template's, the image as it was written, or the workspace's folder.
  std::string from;   // A template's base, as it was written.
  uint64_t size = 0;  // On disk, without its base.
  Instant created_at;
  Instant used_at;
  std::vector<std::string> sessions;  // Those that use it.

  BH_FIELDS(key, kind, name, from, size, created_at, used_at, sessions)
};

}  // namespace bulkhead::templates
