# cmake -DTO=folder/bulkhead -P cmake/StageHeaders.cmake, in the source folder.
# Copies the public headers with "bulkhead/" before each of their includes, so that a name such as
# base/result.h cannot clash with one of the user's.
cmake_minimum_required(VERSION 3.22)
include(cmake/PublicHeaders.cmake)

foreach(header IN LISTS public_headers)
  file(READ ${header} text)
  file(STRINGS ${header} includes REGEX "^#include ")
  list(FILTER includes EXCLUDE REGEX "<[a-z_]+>")
  foreach(line IN LISTS includes)
    string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" included "${line}")
    if(NOT included IN_LIST public_headers)
      message(FATAL_ERROR "${header} is installed, so it may include only the C++ standard library "
        "and the headers that cmake/PublicHeaders.cmake lists, but has: ${line}")
    endif()
    string(REPLACE "\"${included}\"" "\"bulkhead/${installed_${included}}\"" text "${text}")
  endforeach()
  file(WRITE ${TO}/${installed_${header}} "${text}")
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
