find_package(GTest REQUIRED)
add_custom_target(unit_tests)
bulkhead_precompiled(test_headers <gmock/gmock.h>)

file(GLOB_RECURSE suites CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
