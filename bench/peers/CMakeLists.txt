pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
find_library(NATS_LIBRARY nats REQUIRED)

add_executable(bulkhead-bench-peer floor.cc main.cc nats.cc redis.cc router.cc)
target_link_libraries(bulkhead-bench-peer
  PRIVATE bulkhead_bench_loops agentlink_cli PkgConfig::hiredis PkgConfig::zmq ${NATS_LIBRARY})
