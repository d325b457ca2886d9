# For the clang builds that are not optimised, where parsing is most of the work. It is off
# elsewhere, since clang-tidy cannot read g++'s precompiled headers.
option(BULKHEAD_PRECOMPILE "Precompile the standard library's and GoogleTest's headers" OFF)

# bulkhead_precompiled(NAME HEADER...): a target whose precompiled headers others reuse.
function(bulkhead_precompiled name)
  if(BULKHEAD_PRECOMPILE)
    file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
    add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
    target_precompile_headers(${name} PRIVATE <algorithm> <chrono> <deque> <filesystem>
      <functional> <map> <memory> <optional> <set> <span> <string> <variant> <vector> ${ARGN})
  endif()
endfunction()
bulkhead_precompiled(standard_headers)

# bulkhead_library(NAME [SOURCES file...] [LINKS target...] [PRIVATE_LINKS target...])
# Without SOURCES, the library is every .cc file of the current folder but main.cc and those that
# an earlier library of that folder has.
function(bulkhead_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS;PRIVATE_LINKS" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cc)
    list(FILTER ARG_SOURCES EXCLUDE REGEX "/main\\.cc$")
    list(REMOVE_ITEM ARG_SOURCES ${taken_sources})
  else()
    list(TRANSFORM ARG_SOURCES PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE taken)
    set(taken_sources ${taken_sources} ${taken} PARENT_SCOPE)
  endif()
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_LINKS} PRIVATE ${ARG_PRIVATE_LINKS})
  if(BULKHEAD_PRECOMPILE)
    target_precompile_headers(${name} REUSE_FROM standard_headers)
  endif()
endfunction()

# bulkhead_test(NAME LINKS target...)
# A GoogleTest program made of every .cc file of the current folder.
function(bulkhead_test name)
  cmake_parse_arguments(ARG "" "" "LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARG_LINKS} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # Test bodies compile three times as fast.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(BULKHEAD_PRECOMPILE)
    target_precompile_headers(${name} REUSE_FROM test_headers)
  endif()
  add_dependencies(unit_tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
endfunction()
