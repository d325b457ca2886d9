# The .deb, which scripts/package makes with `cpack`.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME bulkhead)
set(CPACK_PACKAGE_CONTACT "Bulkhead maintainers <maintainers@bulkhead.example>"
  CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "broker for teams of sandboxed AI agents")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"Bulkhead runs each agent of a team in a sandbox of its own, and carries
messages and files between them only along the links that a topology file
declares. This package has the programs, the C++ libraries and the examples.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# So that the install sees /usr as its prefix, and not the folder in which it is staged.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)

set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "bubblewrap (>= 0.6)")
# For services over TLS, workspaces that are repositories, limits, and Python agents.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, dbus-user-session, git, python3")
# For docker:// images, the examples, and programs that use the libraries.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
  "skopeo, cppcheck, make, shellcheck, cmake, g++, python3-msgpack, python3-zmq")

configure_file(${CMAKE_CURRENT_LIST_DIR}/policy.cmake.in ${made}/debian-policy.cmake @ONLY)
set(CPACK_PRE_BUILD_SCRIPTS ${made}/debian-policy.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
