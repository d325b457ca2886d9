#include "frontends/web/stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::web {
namespace {

constexpr Duration kDrainTime = std::chrono::seconds(2);

Error ClientLeft() { return {Code::kGone, "the client closed the connection"}; }

Error TlsFileError(std::string_view what, const std::string& path) {
  const uint64_t code = ERR_get_error();
  const char* reason = ERR_reason_error_string(code);
  if (ERR_SYSTEM_ERROR(code)) reason = std::strerror(ERR_GET_REASON(code));
  return Fail(Code::kInvalid, "cannot use {} as a PEM {}: {}", Printable(path), what,
              reason != nullptr ? reason : "it is not one");
}

}  // namespace

Result<TlsContext> LoadTls(const std::string& certificate, const std::string& key) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    return TlsFileError("certificate", certificate);
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return TlsFileError("key for that certificate (--tls-key)", key);
  }
  return context;
}

ClientStream::ClientStream(Fd socket, const TlsContext& tls, Duration patience)
    : socket_(std::move(socket)), patience_(patience) {
  if (!tls) return;
  tls_.reset(SSL_new(tls.get()), SSL_free);
  BH_CHECK(tls_ && SSL_set_fd(tls_.get(), fd()) == 1);
  SSL_set_accept_state(tls_.get());
}

Result<void> ClientStream::Await(int events, Deadline deadline) {
  pollfd polled{fd(), static_cast<int16_t>(events), 0};
  if (poll(&polled, 1, agentlink::MillisecondsUntil(deadline)) != 0) return {};
  return Error{Code::kTimeout, "the client stalled (--client-timeout)"};
}

Result<size_t> ClientStream::ReadReady(std::span<char> space) {
  if (!tls_) {
    const ssize_t count = recv(fd(), space.data(), space.size(), 0);
    if (count > 0) return static_cast<size_t>(count);
    if (count < 0 && errno == EAGAIN) return size_t{0};
    return ClientLeft();
  }
  while (true) {
    ERR_clear_error();
    size_t count = 0;
    if (SSL_read_ex(tls_.get(), space.data(), space.size(), &count) == 1) return count;
    const int why = SSL_get_error(tls_.get(), 0);
    if (why == SSL_ERROR_WANT_READ) return size_t{0};
    broken_ = why != SSL_ERROR_WANT_WRITE;
    if (broken_) return ClientLeft();
    BH_TRY(Await(POLLOUT, DeadlineAfter(patience_)));
  }
}

Result<void> ClientStream::Read(std::string& input, Deadline deadline) {
  std::array<char, 64 * kKiB> space;
  while (true) {
    BH_ASSIGN(const size_t count, ReadReady(space));
    input.append(space.data(), count);
    if (count > 0) return {};
    BH_TRY(Await(POLLIN, deadline));
  }
}

Result<void> ClientStream::Write(std::string_view bytes) {
  if (broken_) return ClientLeft();
  broken_ = true;  // Nothing may follow a part.
  while (!bytes.empty()) {
    size_t count = 0;
    if (tls_) {
      ERR_clear_error();
      if (SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count) != 1 &&
          SSL_get_error(tls_.get(), 0) != SSL_ERROR_WANT_WRITE) {
        return ClientLeft();
      }
    } else if (const ssize_t sent = send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
               sent > 0) {
      count = sent;
    } else if (errno != EAGAIN) {
      return ClientLeft();
    }
    bytes.remove_prefix(count);
    if (count == 0) BH_TRY(Await(POLLOUT, DeadlineAfter(patience_)));
  }
  broken_ = false;
  return {};
}

bool ClientStream::HasHungUp() const {
  pollfd polled{fd(), POLLRDHUP, 0};
  return poll(&polled, 1, 0) > 0;
}

void ClientStream::Finish() {
  if (broken_) return;
  if (tls_ && SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
  shutdown(fd(), SHUT_WR);
  const Deadline deadline = DeadlineAfter(kDrainTime);
  std::array<char, 64 * kKiB> space;
  while (agentlink::MillisecondsUntil(deadline) > 0 && Await(POLLIN, deadline) &&
         recv(fd(), space.data(), space.size(), 0) > 0) {
  }
}

}  // namespace bulkhead::web
