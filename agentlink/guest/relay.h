#pragma once

// Joins the host to the supervisor's socket. A serial port is one endless stream, so connections
// are marked within it, and vsock is treated alike. providers/vm_stream.py is the other end.
//
//   FE 00         the byte FE
//   FE 01 NONCE   from the host: begin a new connection. From the guest: it has begun. 16 letters
//   FE 02         from the guest: the connection has ended

#include <string>

#include "base/fd.h"

namespace bulkhead::guest {

// Both functions return only if they fail.
Result<void> RelaySerialPort(const Fd& port, const std::string& link);
Result<void> RelayVsock(const std::string& link);

}  // namespace bulkhead::guest
