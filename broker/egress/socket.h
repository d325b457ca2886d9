#pragma once

// Connections to agents and to the servers that they reach, in the clear or under TLS, for Asio's
// coroutines. Only this folder's sources include it, since Asio is slow to compile.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "broker/egress/address.h"
#include "broker/loop/asio.h"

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

template <class T>
using Awaitable = asio::awaitable<T>;

// One coroutine may read while another writes.
class Socket {
 public:
  using Step = OriginStream::Step;

  explicit Socket(Loop& loop) : descriptor_(loop.context()) {}

  // No coroutine may be using it.
  Result<void> Open(Fd fd) {
    Close();
    boost::system::error_code error;
    std::ignore = descriptor_.assign(fd.get(), error);
    if (error) return Error{Code::kFailed, error.message()};
    stream_ = OriginStream(fd.Release());
    input.clear();
    Resume();
    return {};
  }

  void Close() {
    boost::system::error_code ignored;
    std::ignore = descriptor_.close(ignored);
  }

  // Fails what is under way, and all that follows until Resume.
  void Interrupt() {
    interrupted_ = true;
    boost::system::error_code ignored;
    std::ignore = descriptor_.cancel(ignored);
  }
  void Resume() { interrupted_ = false; }

  Awaitable<Step> Connect() {
    return Repeat(Step::kWantsWrite, [this] { return stream_.Connected(); });
  }
  Awaitable<Step> Handshake(const std::string& host) {
    return Repeat(Step::kDone, [this, host] { return stream_.Handshake(host); });
  }
  // Appends to `input`. It waits first, so that a fast peer cannot keep the loop to itself.
  Awaitable<Step> Read() {
    return Repeat(stream_.buffered() ? Step::kDone : Step::kWantsRead,
                  [this] { return stream_.Read(input); });
  }
  Awaitable<Step> Write(std::string_view bytes) {
    return Repeat(Step::kDone, [this, bytes]() mutable { return stream_.Write(bytes); });
  }
  void EndWriting() {
    if (usable()) stream_.EndWriting();
  }

  // True once the peer can no longer read, and false if it is interrupted.
  Awaitable<bool> AwaitHangUp() { return Wait(Descriptor::wait_error); }

  // Whether it is open, and the peer has neither said anything more nor left.
  bool IsQuiet() { return usable() && input.empty() && stream_.Read(input) == Step::kWantsRead; }

  bool usable() const { return descriptor_.is_open() && !interrupted_; }
  bool interrupted() const { return interrupted_; }
  const OriginStream& stream() const { return stream_; }

  std::string input;  // Read, and not yet used.

 private:
  using Descriptor = asio::posix::stream_descriptor;

  Awaitable<bool> Wait(Descriptor::wait_type type) {
    if (!usable()) co_return false;
    boost::system::error_code error;
    co_await descriptor_.async_wait(type, asio::redirect_error(asio::use_awaitable, error));
    co_return !error && usable();
  }

  Awaitable<Step> Repeat(Step step, std::function<Step()> attempt) {
    do {
      bool ready = usable();
      if (step == Step::kWantsRead) ready = co_await Wait(Descriptor::wait_read);
      if (step == Step::kWantsWrite) ready = co_await Wait(Descriptor::wait_write);
      step = ready ? attempt() : Step::kFailed;
    } while (step == Step::kWantsRead || step == Step::kWantsWrite);
    co_return step;
  }

  Descriptor descriptor_;
  OriginStream stream_;
  bool interrupted_ = false;
};

// Lets one coroutine wait for something that happens once.
class Latch {
 public:
  explicit Latch(Loop& loop) : timer_(loop.context(), asio::steady_timer::time_point::max()) {}

  void Open() {
    open_ = true;
    timer_.cancel();
  }

  // Opens it once `promise` is set, which Asio's coroutines cannot await themselves.
  template <class T>
  Task<> OpenAfter(const Promise<T>& promise) {
    co_await promise.Ready();
    Open();
  }

  Awaitable<void> Wait() {
    boost::system::error_code ignored;
    if (!open_) co_await timer_.async_wait(asio::redirect_error(asio::use_awaitable, ignored));
  }

 private:
  asio::steady_timer timer_;
  bool open_ = false;
};

}  // namespace bulkhead::egress
