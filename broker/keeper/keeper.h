#pragma once

// The keeper is the parent of a broker that a command started. It writes the broker's log, and
// starts it again if it crashes while sessions live. Otherwise it ends when the broker does.

#include <string_view>

#include "base/time.h"
#include "broker/home/home.h"

namespace bulkhead::client {

// What `bulkhead-broker` exits with.
inline constexpr int kBrokerCannotStart = 1;
inline constexpr int kBrokerLockTaken = 75;

// The keeper's `main`. Its stdin is Home::keeper_lock(), locked. If a broker cannot start, it
// writes why to stdout and closes that.
int KeeperMain();

// How long to wait before the next start, after so many brokers in a row have crashed young.
Duration RestartDelay(int early_crashes);

}  // namespace bulkhead::client
