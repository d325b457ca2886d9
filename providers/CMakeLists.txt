# bulkhead-provider: this package as one file that Python runs.
find_program(BULKHEAD_PYTHON python3 HINTS /usr/bin REQUIRED)
file(GLOB modules CONFIGURE_DEPENDS *.py)
set(staged ${CMAKE_CURRENT_BINARY_DIR}/staged)
set(archive ${PROJECT_BINARY_DIR}/bin/bulkhead-provider)
add_custom_command(OUTPUT ${archive}
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${staged}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${staged}/providers ${PROJECT_BINARY_DIR}/bin
  COMMAND ${CMAKE_COMMAND} -E copy ${modules} ${staged}/providers
  # Python cannot cache bytecode in an archive. Another version of it falls back to the source.
  COMMAND ${BULKHEAD_PYTHON} -m compileall -q -b -s ${staged} --invalidation-mode unchecked-hash
    ${staged}
  COMMAND ${BULKHEAD_PYTHON} -m zipapp ${staged} --main providers.main:main
    --python ${BULKHEAD_PYTHON} --output ${staged}.pyz
  COMMAND chmod 755 ${staged}.pyz
  COMMAND ${CMAKE_COMMAND} -E rename ${staged}.pyz ${archive}
  DEPENDS ${modules}
  VERBATIM)
add_custom_target(bulkhead-provider ALL DEPENDS ${archive})
add_dependencies(bulkhead-broker bulkhead-provider)
