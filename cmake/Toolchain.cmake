set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Each target is compiled as one file, which makes a cold build and clang-tidy several times as
# quick. So two files of one folder may not give one name to two things. scripts/check-includes finds
# the missing includes that this hides.
option(BULKHEAD_UNITY "Compile several files as one" ON)
set(BULKHEAD_UNITY_BATCH 0 CACHE STRING "How many files are compiled as one; 0 is a whole target")
set(CMAKE_UNITY_BUILD ${BULKHEAD_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE ${BULKHEAD_UNITY_BATCH})

# Off for users, whose newer compilers may warn about more.
option(BULKHEAD_WERROR "Treat warnings as errors" OFF)
add_compile_options(
  -Wall -Wextra -Wshadow=local -Wno-missing-field-initializers
  -Wno-restrict  # g++ 12 reports overlaps that do not exist in std::string concatenation
  -Wno-subobject-linkage  # In a unity build, g++ takes every source for a header.
  -fstack-protector-strong -fno-plt -ffunction-sections -fdata-sections
  $<$<BOOL:${BULKHEAD_WERROR}>:-Werror>)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)

# For scripts/test-sanitized. clang puts its runtime in the program, where it wins over mimalloc.
set(BULKHEAD_SANITIZERS "" CACHE STRING "As for -fsanitize. Such a build cannot be installed")
if(BULKHEAD_SANITIZERS)
  add_compile_options(-fsanitize=${BULKHEAD_SANITIZERS} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${BULKHEAD_SANITIZERS})
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT BULKHEAD_PRECOMPILE)  # By default it caches nothing that uses those headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
