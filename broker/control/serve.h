#pragma once

// What the broker's `main` does: takes the home's lock, and runs a Broker until it stops.

#include <optional>

#include "broker/home/log_format.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace bulkhead::control {

// Makes this process the broker of the home that the environment names. It returns, with an exit
// code, only if it cannot. Call it before starting any thread. `env` is for tests of failing disks.
// `log_format` overrides the config file.
int Serve(bool on_demand, rocksdb::Env* env = nullptr, std::optional<LogFormat> log_format = {});

}  // namespace bulkhead::control
