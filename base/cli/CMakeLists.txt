bulkhead_library(base_cli LINKS bulkhead_base PRIVATE_LINKS CLI11::CLI11)
