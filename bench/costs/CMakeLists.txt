# What all but a message costs: a start, a command, an artifact, an idle agent, an hour.
bulkhead_library(bulkhead_bench_costs LINKS bulkhead_bench PRIVATE_LINKS agentlink_supervisor)

# The baseline of `exec`.
add_executable(bulkhead-bench-empty empty/main.cc)
target_link_options(bulkhead-bench-empty PRIVATE -static)
if(BULKHEAD_SANITIZERS)  # They cannot be linked statically.
  target_compile_options(bulkhead-bench-empty PRIVATE -fno-sanitize=all)
  target_link_options(bulkhead-bench-empty PRIVATE -fno-sanitize=all)
endif()
