#pragma once

// The parts that a peer's processes play, each through the peer's own client library.

#include <functional>
#include <string>
#include <string_view>

#include "bench/messages/timed_loops.h"

namespace bulkhead::bench {

enum class PeerRole { kMiddle, kAsker, kEcho, kSender, kWorker };

// Each runs until it fails or is killed.
Result<void> PlayFloor(PeerRole part, const std::string& address);
Result<void> PlayRouter(PeerRole part, const std::string& address);
Result<void> PlayRedis(PeerRole part, const std::string& address);
Result<void> PlayNats(PeerRole part, const std::string& address);
Result<void> PlayJetStream(PeerRole part, const std::string& address);

// Tells the harness that the part is ready. A middle says what it is.
Result<void> SayReady(std::string_view line = "ready");
// Says that it is ready, and then answers each line of JSON on stdin with one on stdout.
Result<void> ObeyOrders(const std::function<Result<ClientResult>(const ClientOrder&)>& carry_out);

inline Error NoSuchPart() { return {Code::kInvalid, "this peer has no such part"}; }

}  // namespace bulkhead::bench
