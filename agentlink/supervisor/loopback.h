#pragma once

// TCP on this machine's loopback. Every socket is non-blocking, and sends without delay.

#include <cstdint>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::supervisor {

enum class Loopback { kV4, kV6 };

// Listens on 127.0.0.1, and on the same port of ::1 if there is such an address. Port 0 means any.
Result<std::vector<Fd>> ListenOnLoopback(uint16_t port);
uint16_t PortOf(const Fd& listener);
// Returns an empty Fd if no client waits. Fails when there is no room for another descriptor.
Result<Fd> AcceptClient(const Fd& listener);

// Begins to connect. The socket is writable once ConnectionError knows the outcome.
Result<Fd> ConnectToLoopback(Loopback address, uint16_t port);
std::optional<int> ConnectionError(const Fd& socket);  // An errno, or 0.

// Makes closing the socket reset the connection, so that the peer does not take a cut stream for a
// whole one.
void ResetOnClose(const Fd& socket);

// Fails unless the other end of `client`, a TCP connection on the loopback, belongs to this
// process's user or to root. It also fails if that end is closed already, since the kernel then no
// longer knows whose it was.
Result<void> CheckPeerIsOwnUser(const Fd& client);

}  // namespace bulkhead::supervisor
