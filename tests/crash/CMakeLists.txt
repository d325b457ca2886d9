# Run by tests/e2e/test_crashes.py.
add_executable(faulty-broker faulty_broker.cc)
target_link_libraries(faulty-broker PRIVATE broker_control forgetful_disk)
set_target_properties(faulty-broker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_custom_target(e2e_programs DEPENDS programs faulty-broker cpp-driver)
