#include "broker/egress/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/format.h"

namespace bulkhead::egress {
namespace {

constexpr size_t kReadSize = 32 * 1024;

// Probes keep a slow model's connection through a NAT, and find a peer that has vanished.
constexpr int kProbeAfterSeconds = 60;

// Never freed, since a lookup's thread may outlast main. Null if there is no memory.
SSL_CTX* TlsContext() {
  static SSL_CTX* const context = [] {
    SSL_CTX* made = SSL_CTX_new(TLS_client_method());
    if (made == nullptr) return made;
    SSL_CTX_set_min_proto_version(made, TLS1_2_VERSION);
    SSL_CTX_set_verify(made, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_default_verify_paths(made);
    // HTTP's own framing tells a response that was cut short.
    SSL_CTX_set_options(made, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    return made;
  }();
  return context;
}

bool ExpectHost(SSL* tls, const std::string& host) {
  if (Address::Parse(host)) {
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host.c_str()) == 1;
  }
  SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return SSL_set_tlsext_host_name(tls, host.c_str()) == 1 && SSL_set1_host(tls, host.c_str()) == 1;
}

// SSL_get_error reads both errno and the error queue.
void ForgetErrors() {
  ERR_clear_error();
  errno = 0;
}

}  // namespace

Result<Fd> BeginConnecting(const Address& address, uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, address.bytes.end() - sizeof v4.sin_addr, sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
  const bool is_v4 = address.is_v4();
  Fd fd(socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return Error{Code::kFailed, std::strerror(errno)};
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(fd.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(fd.get(), IPPROTO_TCP, TCP_KEEPIDLE, &kProbeAfterSeconds, sizeof kProbeAfterSeconds);
  const int result = is_v4 ? connect(fd.get(), reinterpret_cast<sockaddr*>(&v4), sizeof v4)
                           : connect(fd.get(), reinterpret_cast<sockaddr*>(&v6), sizeof v6);
  if (result != 0 && errno != EINPROGRESS) return Error{Code::kFailed, std::strerror(errno)};
  return fd;
}

void LoadAuthorities() { TlsContext(); }

void OriginStream::FreeTls::operator()(SSL* tls) const { SSL_free(tls); }

OriginStream::Step OriginStream::Connected() {
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(fd_, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error != 0) {
    failure_ = std::strerror(error);
    return Step::kFailed;
  }
  sockaddr_storage peer{};
  size = sizeof peer;
  const bool connected = getpeername(fd_, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
  return connected ? Step::kDone : Step::kWantsWrite;
}

OriginStream::Step OriginStream::Handshake(const std::string& host) {
  if (!tls_) {
    tls_.reset(SSL_new(TlsContext()));
    if (!tls_ || SSL_set_fd(tls_.get(), fd_) != 1 || !ExpectHost(tls_.get(), host)) {
      failure_ = "TLS could not be set up";
      return Step::kFailed;
    }
  }
  ForgetErrors();
  const int result = SSL_connect(tls_.get());
  if (result == 1) return Step::kDone;
  const Step step = AfterTls(result);
  if (const long verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK) {
    failure_ =
        Format("its certificate is not trusted ({})", X509_verify_cert_error_string(verdict));
  }
  return step;
}

OriginStream::Step OriginStream::Read(std::string& onto) {
  std::array<char, kReadSize> buffer;
  if (tls_) ForgetErrors();
  const ssize_t count = tls_ ? SSL_read(tls_.get(), buffer.data(), buffer.size())
                             : recv(fd_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count <= 0 && tls_) return AfterTls(count);
  if (count <= 0) return count == 0 ? Step::kEnded : AfterErrno(Step::kWantsRead);
  onto.append(buffer.data(), count);
  bytes_read_ += count;
  return Step::kDone;
}

OriginStream::Step OriginStream::Write(std::string_view& rest) {
  while (!rest.empty()) {
    if (tls_) ForgetErrors();
    const ssize_t count = tls_ ? SSL_write(tls_.get(), rest.data(), rest.size())
                               : send(fd_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count <= 0) return tls_ ? AfterTls(count) : AfterErrno(Step::kWantsWrite);
    rest.remove_prefix(count);
    bytes_written_ += count;
  }
  return Step::kDone;
}

void OriginStream::EndWriting() const {
  if (tls_) SSL_shutdown(tls_.get());
  shutdown(fd_, SHUT_WR);
}

bool OriginStream::buffered() const { return tls_ && SSL_pending(tls_.get()) > 0; }

OriginStream::Step OriginStream::AfterErrno(Step wanted) {
  if (errno == EAGAIN || errno == EINTR) return wanted;
  failure_ = std::strerror(errno);
  return Step::kFailed;
}

OriginStream::Step OriginStream::AfterTls(int result) {
  const int number = errno;
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return Step::kWantsRead;
  if (error == SSL_ERROR_WANT_WRITE) return Step::kWantsWrite;
  if (error == SSL_ERROR_ZERO_RETURN || (error == SSL_ERROR_SYSCALL && number == 0)) {
    return Step::kEnded;
  }
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  failure_ = reason != nullptr ? Format("TLS: {}", reason) : std::strerror(number);
  return Step::kFailed;
}

}  // namespace bulkhead::egress
