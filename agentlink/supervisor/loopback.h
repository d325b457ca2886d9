#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::supervisor {

// TCP on this machine's loopback. Every socket is non-blocking, and sends without delay.
enum class Loopback { kV4, kV6 };

// On 127.0.0.1, and then on the same port of ::1 if there is such an address. Port 0 is any.
Result<std::vector<Fd>> ListenOnLoopback(uint16_t port);
uint16_t PortOf(const Fd& listener);
// Empty when no client waits. It fails when there is no room for another descriptor.
Result<Fd> AcceptClient(const Fd& listener);

// Begins to connect. The socket is writable once ConnectionError knows the outcome.
Result<Fd> ConnectToLoopback(Loopback address, uint16_t port);
std::optional<int> ConnectionError(const Fd& socket);  // An errno, or 0.

// So that the peer does not take a stream that was cut for a whole one.
void ResetOnClose(const Fd& socket);

}  // namespace bulkhead::supervisor
