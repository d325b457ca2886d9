# shellcheck shell=bash
# How the scripts drive CMake. Source this file from the top of the repository.

# Prints how many compilers fit this machine: one a core, if each can have 1.5 GiB.
job_count() {
  local cores kib limit file
  cores=$(nproc)
  kib=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo)
  # A container may have less than its host.
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
  done
  local fit=$((kib / (1536 * 1024)))
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}

# configure [CMAKE_OPTION...]: sets up build/, which keeps the options that it was given before.
configure() {
  local options=(-DCMAKE_BUILD_TYPE=Release) source
  if [[ -f build/CMakeCache.txt ]]; then
    source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' build/CMakeCache.txt)
    # CMake refuses the cache of a checkout that has been moved or copied.
    [[ $source -ef . ]] || rm build/CMakeCache.txt
  fi
  [[ -f build/CMakeCache.txt ]] || options+=(-G Ninja -DBULKHEAD_TESTS=OFF)
  cmake -S . -B build --log-level=WARNING "${options[@]}" "$@"
}

# configure_with_clang FOLDER [CMAKE_OPTION...]: sets up a build that is not optimised.
configure_with_clang() {
  cmake -S . -B "$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-22 \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='-w -gline-tables-only' \
    -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=mold -DBULKHEAD_PRECOMPILE=ON "${@:2}"
}

# compile_in FOLDER TARGET...
compile_in() {
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" --target "${@:2}"
}

compile() { compile_in build "$@"; }

# build_sanitized FOLDER SANITIZERS TARGET...
build_sanitized() {
  configure_with_clang "$1" -DBULKHEAD_SANITIZERS="$2"
  compile_in "$1" "${@:3}"
}
