add_subdirectory(wire)
add_subdirectory(artifacts)
