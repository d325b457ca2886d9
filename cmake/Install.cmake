# What `cmake --install` and the .deb hold. docs/reference/installation.md lists it.
include(GNUInstallDirs)
set(CMAKE_INSTALL_DOCDIR ${CMAKE_INSTALL_DATAROOTDIR}/doc/bulkhead)
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(data ${CMAKE_INSTALL_DATADIR}/bulkhead)
set(private_programs lib/bulkhead)
set(units lib/systemd/user)

# In one folder, since each looks for the others beside itself.
install(TARGETS bulkhead bulkhead-broker bulkhead-web agentlink bulkhead-bench)
add_dependencies(programs bulkhead-provider)
install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/bulkhead-provider TYPE BIN)
install(TARGETS review-lead bulkhead-bench-empty bulkhead-bench-peer
  DESTINATION ${private_programs})
install(DIRECTORY bench/scripts/ DESTINATION ${private_programs}/bench PATTERN __pycache__ EXCLUDE)

# Each program writes its own man page, from its table of commands.
set(made ${PROJECT_BINARY_DIR}/packaging)
file(MAKE_DIRECTORY ${made})
set(pages "")
foreach(program bulkhead agentlink bulkhead-bench)
  add_custom_command(OUTPUT ${made}/${program}.1.gz
    COMMAND ${program} --manual > ${made}/${program}.1
    COMMAND gzip -9nf ${made}/${program}.1
    DEPENDS ${program}
    VERBATIM)
  list(APPEND pages ${made}/${program}.1.gz)

  set(share ${CMAKE_INSTALL_DATAROOTDIR})
  install(FILES ${packaging}/completion/bash
    DESTINATION ${share}/bash-completion/completions RENAME ${program})
  install(FILES ${packaging}/completion/fish
    DESTINATION ${share}/fish/vendor_completions.d RENAME ${program}.fish)
endforeach()
add_custom_target(manuals ALL DEPENDS ${pages})
add_dependencies(programs manuals)
file(CREATE_LINK bulkhead.1.gz ${made}/bulkhead-broker.1.gz SYMBOLIC)
file(CREATE_LINK bulkhead.1.gz ${made}/bulkhead-provider.1.gz SYMBOLIC)
file(CREATE_LINK bulkhead.1.gz ${made}/bulkhead-web.1.gz SYMBOLIC)
install(FILES ${pages} ${made}/bulkhead-broker.1.gz ${made}/bulkhead-provider.1.gz
  ${made}/bulkhead-web.1.gz
  DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

install(DIRECTORY topologies/examples DESTINATION ${data} USE_SOURCE_PERMISSIONS
  PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES topologies/schema.json DESTINATION ${data} RENAME topology.schema.json)
install(FILES ${packaging}/apparmor-profile DESTINATION ${data})
install(FILES ${packaging}/bulkhead.service DESTINATION ${units})
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE DESTINATION ${data})

include(${PROJECT_SOURCE_DIR}/cmake/Export.cmake)
add_dependencies(programs exported_agentlink exported_client)

configure_file(${packaging}/finish-install.cmake.in ${made}/finish-install.cmake @ONLY)
install(SCRIPT ${made}/finish-install.cmake)

include(${packaging}/debian/Package.cmake)
