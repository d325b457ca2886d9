bulkhead_test(protocol_test LINKS agentlink_artifact)
add_dependencies(protocol_test bulkhead-describe)
target_compile_definitions(protocol_test PRIVATE
  BULKHEAD_GENERATOR="${PROJECT_SOURCE_DIR}/protocol/generator/write_clients.py"
  BULKHEAD_DESCRIBER="$<TARGET_FILE:bulkhead-describe>")
