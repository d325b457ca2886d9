# scripts/fuzz links these with libFuzzer. Any other build has them only for clang-tidy's sake.
set(links protocol_artifacts agentlink_supervisor broker_core broker_egress)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL
  main.cc manifest.cc proxy.cc stream_link.cc topology.cc wire.cc zmtp.cc)
target_link_libraries(fuzz_targets PUBLIC ${links})

if(BULKHEAD_SANITIZERS MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
