#pragma once

#include <filesystem>

#include "topologies/reader.h"

namespace bulkhead::cli {

struct TopologyFile {
  // Checks it against this host, and the limits in the config file.
  static Result<TopologyFile> Load(const std::filesystem::path& path);

  topologies::Source source;
  topologies::Topology topology;
};

}  // namespace bulkhead::cli
