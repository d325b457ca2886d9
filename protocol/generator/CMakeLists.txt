# For developers: scripts/generate and its test run it, and it is not installed.
add_executable(bulkhead-describe EXCLUDE_FROM_ALL main.cc)
target_link_libraries(bulkhead-describe PRIVATE protocol_json)
target_compile_options(bulkhead-describe PRIVATE -O0)
