bulkhead_library(frontends_cli LINKS agentlink_mcp frontends_web sandboxes_external)

# `init --agent` carries an example's files, as C++ strings.
set(embedded "")
foreach(name claude.yaml codex.yaml gemini.yaml team-roles.md team-turn.sh)
  set(path ${PROJECT_SOURCE_DIR}/topologies/examples/coding/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND embedded "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT coding_team_files.inc CONTENT "@embedded@" @ONLY)

# And `schema` carries the schema.
set(path ${PROJECT_SOURCE_DIR}/topologies/schema.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
file(READ ${path} text)
file(CONFIGURE OUTPUT schema.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
target_include_directories(frontends_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(bulkhead main.cc)
target_link_libraries(bulkhead PRIVATE frontends_cli)
