# The C++ libraries as they are installed, for find_package(Bulkhead).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# One archive of the objects of several of the build's own libraries.
function(bulkhead_export name)
  cmake_parse_arguments(ARG "" "OUTPUT" "OBJECTS;LINKS" ${ARGN})
  list(TRANSFORM ARG_OBJECTS REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_library(exported_${name} STATIC ${objects})
  add_dependencies(exported_${name} ${ARG_OBJECTS} exported_headers)
  set_target_properties(exported_${name} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME ${ARG_OUTPUT} LINKER_LANGUAGE CXX
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_compile_features(exported_${name} INTERFACE cxx_std_20)
  foreach(link IN LISTS ARG_LINKS)
    target_link_libraries(exported_${name} INTERFACE $<INSTALL_INTERFACE:${link}>)
  endforeach()
  install(TARGETS exported_${name} EXPORT Bulkhead
    ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT libraries
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/PublicHeaders.cmake)
set(staged_headers ${PROJECT_BINARY_DIR}/include/bulkhead)
add_custom_command(OUTPUT ${staged_headers}/client.h
  COMMAND ${CMAKE_COMMAND} -DTO=${staged_headers} -P cmake/StageHeaders.cmake
  DEPENDS ${public_headers} cmake/PublicHeaders.cmake cmake/StageHeaders.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_custom_target(exported_headers DEPENDS ${staged_headers}/client.h)
install(DIRECTORY ${staged_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT libraries)

bulkhead_export(agentlink OUTPUT bulkhead-agentlink
  OBJECTS agentlink_client agentlink_artifact protocol_artifacts agentlink_zmq agentlink_channel
    protocol_wire bulkhead_base
  LINKS Bulkhead::system_zmq Bulkhead::system_crypto Threads::Threads)
bulkhead_export(client OUTPUT bulkhead-client
  OBJECTS frontends_team frontends_control broker_keeper sandboxes_catalog broker_home broker_secrets
    sandboxes_tools bulkhead_topologies protocol_json
  LINKS Bulkhead::agentlink Bulkhead::system_yaml)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Bulkhead)
install(EXPORT Bulkhead NAMESPACE Bulkhead:: FILE BulkheadTargets.cmake
  DESTINATION ${package_folder} COMPONENT libraries)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/BulkheadConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES cmake/BulkheadConfig.cmake ${PROJECT_BINARY_DIR}/BulkheadConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT libraries)
