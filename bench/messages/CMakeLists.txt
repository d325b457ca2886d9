# The peers' clients share the first with Bulkhead's.
bulkhead_library(bulkhead_bench_loops SOURCES timed_loops.cc LINKS protocol_wire)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/timed_loops\\.cc$")
bulkhead_library(bulkhead_bench_messages SOURCES ${sources} LINKS bulkhead_bench_loops bulkhead_bench_costs)
