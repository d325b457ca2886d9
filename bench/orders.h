#pragma once

// How a benchmark gives orders to its agents and gets their results, as structs with BH_FIELDS.

#include "agentlink/client/client.h"
#include "protocol/wire/codec.h"

namespace bulkhead::bench {

template <wire::Record T>
wire::Body Pack(const T& record) {
  return wire::Body::Packed(wire::Encode(record));
}

template <wire::Record T>
Result<T> Unpack(const wire::Body& body) {
  return wire::Decode<T>(body.packed());
}

// An agent's main loop: answers each request of the operator's with what `carry_out` returns.
template <class Order, class CarryOut>
Result<void> TakeOrders(agentlink::Client& client, CarryOut carry_out) {
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> requests, client.Recv({.from = "operator"}));
    BH_ASSIGN(const Order order, Unpack<Order>(requests.front().body));
    BH_ASSIGN(const auto outcome, carry_out(client, order));
    BH_TRY(client.Respond({.message = requests.front().id, .body = Pack(outcome)}));
  }
}

}  // namespace bulkhead::bench
