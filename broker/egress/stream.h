#pragma once

// Connections to the servers that agents reach, in the clear or under TLS.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "broker/egress/address.h"

struct ssl_st;

namespace bulkhead::egress {

// Begins to connect. The socket is writable once that has succeeded or failed.
Result<Fd> BeginConnecting(const Address& address, uint16_t port);

// Reads the system's certificate authorities, once. That is too slow for the loop.
void LoadAuthorities();

// The bytes of a socket that it does not own, in the clear or under TLS. It never blocks.
class OriginStream {
 public:
  enum class Step { kDone, kWantsRead, kWantsWrite, kEnded, kFailed };

  explicit OriginStream(int fd = -1) : fd_(fd) {}

  // Whether BeginConnecting succeeded.
  Step Connected();
  // Repeated until it is done. Verifies that the peer is `host`.
  Step Handshake(const std::string& host);
  Step Read(std::string& onto);
  Step Write(std::string_view& rest);
  void EndWriting() const;

  // Whether Read has something although the socket may not be readable.
  bool buffered() const;
  const std::string& failure() const { return failure_; }
  uint64_t bytes_read() const { return bytes_read_; }
  uint64_t bytes_written() const { return bytes_written_; }

 private:
  struct FreeTls {
    void operator()(ssl_st* tls) const;
  };

  Step AfterErrno(Step wanted);
  Step AfterTls(int result);

  int fd_;
  std::unique_ptr<ssl_st, FreeTls> tls_;
  std::string failure_;
  uint64_t bytes_read_ = 0;
  uint64_t bytes_written_ = 0;
};

}  // namespace bulkhead::egress
