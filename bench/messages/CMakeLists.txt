# The peers' clients share the first with Bulkhead's.
bulkhead_library(bulkhead_bench_drill SOURCES timed_loops.cc LINKS protocol_wire)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/drill\\.cc$")
bulkhead_library(bulkhead_bench_messages SOURCES ${sources} LINKS bulkhead_bench_drill bulkhead_bench_costs)
