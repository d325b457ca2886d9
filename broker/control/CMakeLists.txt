bulkhead_library(broker_control LINKS broker_snapshots PRIVATE_LINKS broker_imports)

add_executable(bulkhead-broker main.cc)
# The allocator comes first, so that it stands in for libc's. It saves a twentieth of a round trip.
target_link_libraries(bulkhead-broker PRIVATE ${MIMALLOC_LIBRARY} broker_control)
