bulkhead_library(broker_control LINKS broker_host)

add_executable(bulkhead-broker main.cc)
target_link_libraries(bulkhead-broker PRIVATE broker_control)
