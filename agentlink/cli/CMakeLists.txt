# The commands that `agentlink` and `bulkhead` share.
bulkhead_library(agentlink_cli LINKS agentlink_artifact agentlink_supervisor base_cli protocol_json)
add_subdirectory(serve)
