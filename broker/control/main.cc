// bulkhead-broker, which `bulkhead serve` and the keeper run. It is a program of its own so that
// no other command pays for loading RocksDB.

#include <cstdio>
#include <string_view>

#include "broker/control/serve.h"

int main(int argc, char** argv) {
  const bool on_demand = argc == 2 && std::string_view(argv[1]) == "--on-demand";
  if (argc > 1 && !on_demand) {
    std::fputs("bulkhead-broker is started by other commands; run `bulkhead serve`\n", stderr);
    return 2;
  }
  return bulkhead::control::Serve(on_demand);
}
