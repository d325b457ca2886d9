add_executable(review-lead review/lead.cc)
target_link_libraries(review-lead PRIVATE agentlink_client)
