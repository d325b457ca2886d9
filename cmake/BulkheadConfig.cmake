# find_package(Bulkhead) gives Bulkhead::agentlink, for agents, and Bulkhead::client, for a program
# that runs a team.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

# No header of ours includes theirs, so the shared libraries will do without their -dev packages.
foreach(_bulkhead_library zmq:libzmq.so.5 crypto:libcrypto.so.3 yaml:libyaml-0.so.2)
  string(REGEX MATCH "^[a-z]+" _bulkhead_name ${_bulkhead_library})
  string(REGEX MATCH "[^:]+$" _bulkhead_file ${_bulkhead_library})
  find_library(Bulkhead_${_bulkhead_name}_LIBRARY NAMES ${_bulkhead_file} ${_bulkhead_name})
  if(NOT Bulkhead_${_bulkhead_name}_LIBRARY)
    set(Bulkhead_FOUND FALSE)
    set(Bulkhead_NOT_FOUND_MESSAGE "Bulkhead needs ${_bulkhead_file}; install the package that has it")
    return()
  endif()
  if(NOT TARGET Bulkhead::system_${_bulkhead_name})
    add_library(Bulkhead::system_${_bulkhead_name} UNKNOWN IMPORTED)
    set_target_properties(Bulkhead::system_${_bulkhead_name} PROPERTIES
      IMPORTED_LOCATION ${Bulkhead_${_bulkhead_name}_LIBRARY})
  endif()
endforeach()

include(${CMAKE_CURRENT_LIST_DIR}/BulkheadTargets.cmake)
