# The package `agentlink` as a zip, inside the broker, which puts it in every sandbox.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} agentlink/*.py)
set(archive ${CMAKE_CURRENT_BINARY_DIR}/agentlink.zip)
add_custom_command(OUTPUT ${archive}
  COMMAND ${CMAKE_COMMAND} -E tar cf ${archive} --format=zip "--mtime=2020-01-01 UTC" ${modules}
  DEPENDS ${modules}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

bulkhead_library(agentlink_python SOURCES archive.cc)
set_source_files_properties(archive.cc PROPERTIES
  OBJECT_DEPENDS ${archive}
  COMPILE_DEFINITIONS BULKHEAD_PYTHON_ARCHIVE="${archive}")
# Neither a unity build nor ccache would notice that the zip has changed.
set_target_properties(agentlink_python PROPERTIES UNITY_BUILD OFF CXX_COMPILER_LAUNCHER "")
