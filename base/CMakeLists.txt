bulkhead_library(bulkhead_base)
target_compile_definitions(bulkhead_base PRIVATE BULKHEAD_VERSION="${PROJECT_VERSION}")
