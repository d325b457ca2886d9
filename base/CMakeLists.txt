bulkhead_library(bulkhead_base LINKS Threads::Threads)
file(GLOB fs_sources CONFIGURE_DEPENDS fs/*.cc)
target_sources(bulkhead_base PRIVATE ${fs_sources})
# The static agentlink cannot link the distribution's fmt, so VFormat brings its own copy.
target_compile_definitions(bulkhead_base
  PRIVATE FMT_HEADER_ONLY BULKHEAD_VERSION="${PROJECT_VERSION}")

add_subdirectory(cli)
