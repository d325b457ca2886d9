bulkhead_library(forgetful_disk PRIVATE_LINKS ${ROCKSDB_LIBRARY})
