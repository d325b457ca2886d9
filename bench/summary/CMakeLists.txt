# The commands that work on other commands' reports.
bulkhead_library(bulkhead_bench_summary
  LINKS bulkhead_bench
  PRIVATE_LINKS nlohmann_json::nlohmann_json)
