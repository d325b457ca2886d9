bulkhead_library(base_cli LINKS bulkhead_base)
