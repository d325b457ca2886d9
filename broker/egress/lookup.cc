#include "broker/egress/lookup.h"

#include <sys/socket.h>

#include <array>
#include <system_error>
#include <thread>

#include "base/format.h"
#include "broker/egress/stream.h"

namespace bulkhead::egress {

Result<Lookup> BeginLookup(const GatewayOptions& options, const std::string& host, bool tls) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot resolve {}", host);
  }
  std::promise<Result<std::vector<Address>>> promise;
  Lookup lookup{Fd(ends[0]), promise.get_future()};
  try {
    std::thread([resolve = options.resolve, host, tls, promise = std::move(promise),
                 running = Fd(ends[1])]() mutable {
      if (tls) LoadAuthorities();
      const auto literal = Address::Parse(host);
      promise.set_value(literal ? std::vector{*literal} : resolve(host));
      shutdown(running.get(), SHUT_WR);  // Closing would not do while a fork holds a copy.
    }).detach();
  } catch (const std::system_error& error) {
    return Fail(Code::kFailed, "cannot resolve {}: {}", host, error.what());
  }
  return lookup;
}

}  // namespace bulkhead::egress
