bulkhead_library(bulkhead_bench LINKS agentlink_commands agentlink_client bulkhead_client)
add_subdirectory(costs)

add_executable(bulkhead-bench main.cc)
target_link_libraries(bulkhead-bench PRIVATE bulkhead_bench bulkhead_bench_costs)
