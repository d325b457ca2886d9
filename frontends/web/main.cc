// `bulkhead web` itself: the listener and its threads.

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/web/command.h"
#include "frontends/web/routes.h"
#include "frontends/web/site.h"

namespace bulkhead::web {
namespace {

struct SocketAddress {
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  Authority Spell() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    return {storage.ss_family == AF_INET6 ? Format("[{}]", host.data()) : host.data(), port.data()};
  }

  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
};

void TurnOn(const Fd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

Result<Fd> ListenOn(const Authority& where) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(where.bare_host().c_str(), where.port.c_str(), &hints, &found)) {
    return Fail(Code::kInvalid, "cannot listen on {}: {}", where.host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  Fd listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (listener) TurnOn(listener, SOL_SOCKET, SO_REUSEADDR);
  if (listener && bind(listener.get(), found->ai_addr, found->ai_addrlen) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  const Error error = FailErrno("cannot listen on {}:{}", where.host, where.port);
  return Error{error.code, error.message + "; choose another address with --listen HOST:PORT"};
}

// Each connection has its own to the broker too.
Result<void> MakeRoomFor(uint64_t connections) {
  constexpr uint64_t kSpare = 64;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const uint64_t most = (std::max<uint64_t>(files.rlim_max, kSpare) - kSpare) / 2;
  if (connections > most) {
    return Fail(Code::kInvalid,
                "this process may open {} files; raise that (ulimit -n), or give "
                "--max-connections {}",
                files.rlim_max, most);
  }
  files.rlim_cur = std::max<uint64_t>(files.rlim_cur, 2 * connections + kSpare);
  setrlimit(RLIMIT_NOFILE, &files);
  return {};
}

// Without the query, which may hold a token.
void LogRequest(const HttpExchange& exchange, const std::string& peer, Instant began,
                const Result<void>& served) {
  // The dashboard's polls would push the link off the screen within seconds.
  static const bool is_read_by_person = isatty(STDERR_FILENO) == 1;
  if (is_read_by_person && served && exchange.status() < 400) return;
  const std::string& target = exchange.head().target;
  PackedFields details;
  details.Add("peer", peer);
  details.Add("method", Excerpt(exchange.head().method));
  details.Add("path", Excerpt(target.substr(0, target.find('?')), 300));
  details.Add("status", exchange.status());
  details.Add("ms", Now() - began);
  if (!served) details.Add("error", Excerpt(served.error().message, 1000));
  Log(exchange.status() >= 500 && exchange.status() != 504 ? "error" : "info", "request", details);
}

// Returns whether the connection can take another.
bool ServeRequest(Site& site, ClientStream& stream, std::string& input, const std::string& peer) {
  HttpExchange exchange(stream, input);
  Result<void> served = exchange.ReadHead();
  if (!served && (served.error().code == Code::kGone || served.error().code == Code::kTimeout)) {
    return false;
  }
  const Instant began = Now();
  const bool framed = served.ok();
  if (framed) served = Receive(site, exchange);
  if (!served && exchange.status() == 0) std::ignore = exchange.Refuse(served.error());
  site.responses.Add(std::to_string(exchange.status()));
  LogRequest(exchange, peer, began, served);
  return framed && exchange.can_go_on();
}

void ServeConnection(Site& site, ClientStream stream, const std::string& peer) {
  try {
    std::string input;
    while (ServeRequest(site, stream, input, peer)) {
    }
    stream.Finish();
  } catch (const std::exception& error) {  // Such as no memory, which need not end the others.
    Log("error", error.what());
  }
}

void TurnAway(Site& site, ClientStream stream) {
  site.responses.Add("503");
  if (site.settings.certificate) return;  // A handshake would hold up the listener.
  std::string input;
  std::array<char, 16 * kKiB> request;
  std::ignore = stream.ReadReady(request);
  std::ignore = HttpExchange(stream, input)
                    .Refuse(503, "full", "there are too many connections (--max-connections)");
}

[[noreturn]] void AcceptForEver(Site& site, const Fd& listener, const TlsContext& tls) {
  while (true) {
    SocketAddress peer;
    Fd socket(accept4(listener.get(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      std::this_thread::sleep_for(Duration(10));  // It may be out of descriptors.
      continue;
    }
    TurnOn(socket, IPPROTO_TCP, TCP_NODELAY);
    TurnOn(socket, SOL_SOCKET, SO_KEEPALIVE);
    ClientStream stream(std::move(socket), tls, site.settings.client_timeout);
    const auto counted = site.open.Enter("connections", site.settings.max_connections);
    if (!counted) {
      TurnAway(site, std::move(stream));
      continue;
    }
    try {
      std::thread([&site, counted, name = peer.Spell().host, stream = std::move(stream)]() mutable {
        ServeConnection(site, std::move(stream), name);
      }).detach();
    } catch (const std::system_error& error) {
      Log("error", Format("cannot start a thread: {}", error.what()));
    }
  }
}

Result<void> Announce(const WebSettings& settings, const Fd& listener) {
  SocketAddress address;
  getsockname(listener.get(), address.get(), &address.size);
  const Authority bound = address.Spell();
  std::string host = bound.host == "0.0.0.0" || bound.host == "[::]" ? "localhost" : bound.host;
  if (!settings.listen.IsAddress()) host = settings.listen.host;
  if (!settings.hosts.empty()) host = settings.hosts[0];
  Log("info", "listening", PackedFields().Add("address", Format("{}:{}", bound.host, bound.port)));
  if (!settings.certificate && !bound.host.starts_with("127.") && bound.host != "[::1]") {
    Log("warning", "tokens cross the network in the clear; give --tls-cert, or use a TLS proxy");
  }
  return cli::PrintLine(
      Format("{}://{}:{}/?token={}", settings.scheme(), host, bound.port, settings.token));
}

// Listens, prints the link, and serves each connection on a thread of its own until a signal ends
// the process. It keeps nothing that the end could lose.
Result<int> Serve(const cli::Arguments& arguments) {
  BH_ASSIGN(client::Launcher launcher, client::Launcher::Find());
  BH_ASSIGN(WebSettings settings, WebSettings::From(arguments, launcher.home()));
  TlsContext tls;
  if (settings.certificate) {
    BH_ASSIGN(tls, LoadTls(*settings.certificate, settings.key));
  }
  BH_TRY(MakeRoomFor(settings.max_connections));
  BH_ASSIGN(const Fd listener, ListenOn(settings.listen));
  BH_TRY(launcher.EnsureBroker());
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { _exit(0); });
  Site site{.settings = std::move(settings), .launcher = std::move(launcher)};
  BH_TRY(Announce(site.settings, listener));
  AcceptForEver(site, listener, tls);
}

}  // namespace
}  // namespace bulkhead::web

int main(int argc, char** argv) {
  using namespace bulkhead;
  cli::Command command = web::DescribeCommand();
  command.run = web::Serve;
  return cli::Run({.name = "bulkhead-web",
                   .summary = "The server that `bulkhead web` runs.",
                   .commands = {command}},
                  argc, argv);
}
