add_subdirectory(wire)
add_subdirectory(artifacts)
add_subdirectory(generator)
