bulkhead_library(bulkhead_bench LINKS agentlink_cli agentlink_client frontends_control sandboxes_catalog)
add_subdirectory(costs)
add_subdirectory(messages)
add_subdirectory(peers)
add_subdirectory(summary)

# The clients that are not C++ lie in a folder beside the program.
foreach(script agent.mjs agent.py autogen_peer.py timed_loop.py)
  configure_file(scripts/${script} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/bench/${script} COPYONLY)
endforeach()

add_executable(bulkhead-bench program/main.cc)
target_link_libraries(bulkhead-bench
  PRIVATE bulkhead_bench_costs bulkhead_bench_messages bulkhead_bench_summary)
