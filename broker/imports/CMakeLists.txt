# Light, since the `bulkhead` program links it too.
bulkhead_library(broker_tools
  SOURCES editable.cc exposure.cc paths.cc shims.cc tools.cc
  LINKS agentlink_wire)

bulkhead_library(broker_imports
  SOURCES docker_login.cc git_config.cc git_rules.cc image.cc listing.cc meter.cc program.cc
          registry.cc repository.cc root.cc stamps.cc tar.cc tree.cc workspace.cc
  LINKS broker_tools
  PRIVATE_LINKS agentlink_artifact broker_sandbox LibArchive::LibArchive)
