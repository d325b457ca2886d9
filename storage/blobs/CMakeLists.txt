bulkhead_library(storage_blobs LINKS protocol_artifacts)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(checksum_avx2.cc PROPERTIES
    COMPILE_OPTIONS -mavx2 SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
endif()
