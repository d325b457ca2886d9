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

set(public_headers
  agentlink/artifact/ref.h agentlink/artifact/transfer.h
  agentlink/client/bodies.h agentlink/client/channel.h agentlink/client/client.h
  agentlink/client/transport.h
  agentlink/wire/calls.h agentlink/wire/codec.h agentlink/wire/envelope.h agentlink/wire/fields.h
  agentlink/wire/messages.h agentlink/wire/msgpack.h agentlink/wire/values.h
  base/result.h base/time.h base/version.h
  broker/client/event_stream.h broker/client/team.h broker/core/reports.h
  topologies/builder.h topologies/setting.h)
set(staged_headers ${PROJECT_BINARY_DIR}/include/bulkhead)
add_custom_command(OUTPUT ${staged_headers}/client.h
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${public_headers}" -DTO=${staged_headers}
    -P cmake/StageHeaders.cmake
  DEPENDS ${public_headers} cmake/StageHeaders.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_custom_target(exported_headers DEPENDS ${staged_headers}/client.h)
install(DIRECTORY ${staged_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT libraries)

bulkhead_export(agentlink OUTPUT bulkhead-agentlink
  OBJECTS agentlink_client agentlink_artifact agentlink_manifest agentlink_zmq agentlink_channel
    agentlink_wire bulkhead_base
  LINKS Bulkhead::system_zmq Bulkhead::system_crypto Threads::Threads)
bulkhead_export(client OUTPUT bulkhead-client
  OBJECTS bulkhead_team bulkhead_client broker_catalog broker_home broker_secrets broker_tools
    bulkhead_topologies
  LINKS Bulkhead::agentlink Bulkhead::system_yaml)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Bulkhead)
install(EXPORT Bulkhead NAMESPACE Bulkhead:: FILE BulkheadTargets.cmake
  DESTINATION ${package_folder} COMPONENT libraries)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/BulkheadConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES cmake/BulkheadConfig.cmake ${PROJECT_BINARY_DIR}/BulkheadConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT libraries)
