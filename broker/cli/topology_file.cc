#include "broker/cli/topology_file.h"

#include "broker/home/config.h"

namespace bulkhead::cli {

Result<TopologyFile> TopologyFile::Load(const std::filesystem::path& path) {
  BH_ASSIGN(const Config config, LoadConfig());
  TopologyFile file;
  BH_ASSIGN(file.source, topologies::LoadSource(path, config.limits));
  BH_ASSIGN(file.topology, topologies::ReadAndCheckHost(file.source, config.limits));
  return file;
}

}  // namespace bulkhead::cli
