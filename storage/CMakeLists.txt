add_subdirectory(blobs)
