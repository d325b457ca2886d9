file(GLOB sources CONFIGURE_DEPENDS *.cc rocks/*.cc)
bulkhead_library(bulkhead_storage
  SOURCES ${sources}
  LINKS protocol_wire
  PRIVATE_LINKS ${ROCKSDB_LIBRARY} spdlog::spdlog Threads::Threads Boost::headers)

add_subdirectory(blobs)
