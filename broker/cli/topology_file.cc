#include "broker/cli/topology_file.h"

#include "broker/home/config.h"

namespace bulkhead::cli {

Result<TopologyFile> TopologyFile::Load(const std::filesystem::path& path) {
  BH_ASSIGN(const Config config, LoadConfig());
  TopologyFile file;
  BH_ASSIGN(file.source, topologies::LoadSource(path, config.limits));
  Result<topologies::Topology> read = topologies::ReadAndCheckHost(file.source, config.limits);
  // Editors look for "file:line:column" at the start of a line.
  if (!read) return Error{read.error().code, "the topology has problems\n" + read.error().message};
  file.topology = std::move(*read);
  return file;
}

}  // namespace bulkhead::cli
