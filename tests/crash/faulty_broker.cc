// The real broker, on a disk that does as it is told. Each line of stdin is "fail" or "mend", for
// syncs, or "cut", which forgets all that was not synced and ends the process.

#include <unistd.h>

#include <iostream>
#include <string>
#include <thread>

#include "broker/control/serve.h"
#include "tests/storage/forgetful/forgetful_disk.h"

int main() {
  bulkhead::storage::ForgetfulDisk disk;
  std::thread([&disk] {
    for (std::string line; std::getline(std::cin, line);) {
      disk.FailSyncs(line == "fail");
      if (line == "cut") {
        disk.CutPower();
        disk.LoseUnsynced(bulkhead::storage::ForgetfulDisk::Tail::kTorn, getpid());
        _exit(0);
      }
      std::cout << "did " << line << '\n' << std::flush;
    }
  }).detach();
  _exit(bulkhead::control::Serve(/*on_demand=*/false, disk.env()));
}
