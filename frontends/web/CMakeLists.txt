# The dashboard's files, which the assembler includes as they are.
file(GLOB_RECURSE pages CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} dashboard/*)
list(FILTER pages INCLUDE REGEX "\\.(html|js|css|svg|png|woff2|txt)$|LICEN[CS]E")
list(FILTER pages EXCLUDE REGEX "node_modules/|\\.config\\.js$")
set(assembly "")
foreach(page IN LISTS pages)
  string(APPEND assembly ".asciz \"${page}\"\n.long 2f - 1f\n"
    "1: .incbin \"${CMAKE_CURRENT_SOURCE_DIR}/${page}\"\n2:\n")
endforeach()
file(CONFIGURE OUTPUT packed_files.cc @ONLY CONTENT "asm(R\"(.pushsection .rodata
.globl bulkhead_web_files
bulkhead_web_files:
@assembly@.byte 0
.popsection)\");
")
list(TRANSFORM pages PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(packed ${CMAKE_CURRENT_BINARY_DIR}/packed_files.cc)
bulkhead_library(web_files SOURCES ${packed})
set_source_files_properties(${packed} PROPERTIES
  OBJECT_DEPENDS "${pages}"
  SKIP_UNITY_BUILD_INCLUSION ON)
# A compiler cache would not see the included files change.
set_target_properties(web_files PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)

bulkhead_library(frontends_web
  LINKS agentlink_cli broker_egress frontends_control sandboxes_catalog
  PRIVATE_LINKS web_files OpenSSL::SSL)
# Beast's WebSocket takes longer to compile than all the rest, and seldom changes.
set_source_files_properties(websocket.cc PROPERTIES
  COMPILE_OPTIONS -O1
  SKIP_PRECOMPILE_HEADERS ON
  SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(bulkhead-web main.cc)
target_link_libraries(bulkhead-web PRIVATE frontends_web)
