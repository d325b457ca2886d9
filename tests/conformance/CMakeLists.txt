# Run by tests/e2e/test_conformance.py.
add_executable(cpp-driver drivers/cpp_driver.cc)
target_link_libraries(cpp-driver PRIVATE frontends_team nlohmann_json::nlohmann_json)
target_compile_options(cpp-driver PRIVATE -O0)
set_target_properties(cpp-driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
