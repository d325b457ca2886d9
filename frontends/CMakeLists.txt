add_subdirectory(library)
add_subdirectory(cli)
add_subdirectory(web)
