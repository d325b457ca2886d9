// A libzmq ROUTER that passes messages between two DEALERs.

#include <zmq.hpp>

#include "base/format.h"
#include "bench/peers/parts.h"

namespace bulkhead::bench {
namespace {

zmq::message_t Receive(zmq::socket_t& socket) {
  zmq::message_t frame;
  while (!socket.recv(frame)) continue;
  return frame;
}

// A DEALER's first message comes back to it, to say that it can be reached.
Result<void> Route(zmq::context_t& context, const std::string& endpoint) {
  zmq::socket_t router(context, zmq::socket_type::router);
  router.bind(endpoint);
  const auto [major, minor, patch] = zmq::version();
  BH_TRY(SayReady(Format("a libzmq {}.{}.{} ROUTER, Unix socket", major, minor, patch)));
  for (uint64_t seen = 0;; ++seen) {
    const bool from_asker = Receive(router).to_string_view() == "asker";
    const bool greeting = seen < 2;
    router.send(zmq::buffer(std::string_view(from_asker == greeting ? "asker" : "echo")),
                zmq::send_flags::sndmore);
    router.send(Receive(router), zmq::send_flags::none);
  }
}

Result<void> Deal(zmq::context_t& context, const std::string& endpoint, PeerRole part) {
  zmq::socket_t dealer(context, zmq::socket_type::dealer);
  dealer.set(zmq::sockopt::routing_id, std::string(part == PeerRole::kAsker ? "asker" : "echo"));
  dealer.set(zmq::sockopt::linger, 0);
  dealer.connect(endpoint);
  const AskOnce ask = [&](const std::string& request) -> Result<std::string> {
    dealer.send(zmq::buffer(request));
    return Receive(dealer).to_string();
  };
  BH_TRY(ask("hello"));
  if (part == PeerRole::kAsker) {
    return ObeyOrders([&](const ClientOrder& order) { return TimeAsks(order, ask); });
  }
  BH_TRY(SayReady());
  while (true) dealer.send(zmq::buffer(EchoOf(Receive(dealer).to_string_view())));
}

}  // namespace

Result<void> PlayRouter(PeerRole part, const std::string& address) try {
  if (part == PeerRole::kSender || part == PeerRole::kWorker) return NoSuchPart();
  zmq::context_t context;
  const std::string endpoint = "ipc://" + address;
  return part == PeerRole::kMiddle ? Route(context, endpoint) : Deal(context, endpoint, part);
} catch (const zmq::error_t& error) {
  return Fail(Code::kFailed, "libzmq: {}", error.what());
}

}  // namespace bulkhead::bench
