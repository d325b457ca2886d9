# cmake -DHEADERS=a.h;b.h -DTO=folder/bulkhead -P StageHeaders.cmake, in the source folder.
# Copies the public headers with "bulkhead/" before each of their includes, so that a name such as
# base/result.h cannot clash with one of the user's.
cmake_minimum_required(VERSION 3.22)

foreach(header IN LISTS HEADERS)
  file(STRINGS ${header} includes REGEX "^#include ")
  foreach(line IN LISTS includes)
    string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" included "${line}")
    if(NOT line MATCHES "<[a-z_]+>" AND NOT included IN_LIST HEADERS)
      message(FATAL_ERROR "${header} is installed, so it may include only the C++ standard library "
        "and the headers that cmake/Export.cmake lists, but has: ${line}")
    endif()
  endforeach()
  file(READ ${header} text)
  string(REPLACE "#include \"" "#include \"bulkhead/" text "${text}")
  file(WRITE ${TO}/${header} "${text}")
endforeach()

file(WRITE ${TO}/agentlink.h [[
#pragma once

// For an agent. Link Bulkhead::agentlink.

#include "bulkhead/agentlink/client/bodies.h"
#include "bulkhead/agentlink/client/client.h"
#include "bulkhead/base/version.h"
]])
file(WRITE ${TO}/client.h [[
#pragma once

// For a program on the host that runs a team. Link Bulkhead::client.

#include "bulkhead/agentlink.h"
#include "bulkhead/broker/client/team.h"
]])
