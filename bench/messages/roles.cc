// Bulkhead's clients, which run in sandboxes and use only the public library.

#include "agentlink/cli/message_output.h"
#include "bench/commands.h"
#include "bench/messages/timed_loops.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

using agentlink::Client;

// The one agent or queue that the topology lets this agent send to.
Result<std::string> Destination(Client& client) {
  BH_ASSIGN(const wire::Whoami::Answer self, client.Whoami());
  for (const wire::Peer& peer : self.send_to) {
    if (peer.kind != "operator") return peer.name;
  }
  return Error{Code::kInvalid, "this role needs a link to an agent or a queue"};
}

Result<void> PlayAsker(Client& client) {
  BH_ASSIGN(const std::string echo, Destination(client));
  const AskOnce ask = [&](const std::string& request) -> Result<std::string> {
    BH_ASSIGN(const auto reply, client.Ask({.to = echo, .body = wire::Body::Binary(request)}));
    if (!reply.ok) return Error{Code::kFailed, cli::DescribeFailure(reply)};
    return std::string(reply.body.bytes().value_or(""));
  };
  return TakeOrders<ClientOrder>(
      client, [&](Client&, const ClientOrder& order) { return TimeAsks(order, ask); });
}

Result<void> PlayEcho(Client& client) {
  BH_ASSIGN(std::vector<wire::Message> requests, client.Recv());
  while (true) {
    wire::Message& request = requests.front();
    if (request.body.size() == 0) request.body = wire::Body::Binary(EchoOf(""));
    BH_ASSIGN(requests,
              client.RespondAndRecv({.message = request.id, .body = std::move(request.body)}));
  }
}

Result<void> SendPipelined(Client& client, const std::string& queue,
                           const std::vector<std::string>& jobs) {
  std::vector<agentlink::CallId> calls;
  calls.reserve(jobs.size());
  for (const std::string& job : jobs) {
    calls.push_back(client.channel().Start(wire::Send{queue, wire::Body::Binary(job)}));
  }
  for (const agentlink::CallId call : calls) {
    BH_ASSIGN(const agentlink::Answered answered, client.channel().Finish(call));
    if (answered.failure) return answered.failure->ToError();
  }
  return {};
}

Result<void> SendInOneStep(Client& client, const std::string& queue,
                           const std::vector<std::string>& jobs) {
  wire::Step step;
  step.send.reserve(jobs.size());
  for (const std::string& job : jobs) step.send.push_back({queue, wire::Body::Binary(job)});
  BH_TRY(client.Step(step));
  return {};
}

Result<void> PlaySender(Client& client) {
  BH_ASSIGN(const std::string queue, Destination(client));
  return TakeOrders<ClientOrder>(client, [&](Client&, const ClientOrder& order) {
    return SendJobs(order, [&](const std::vector<std::string>& jobs) {
      return (order.step ? SendInOneStep : SendPipelined)(client, queue, jobs);
    });
  });
}

Result<void> PlayWorker(Client& client) {
  BH_ASSIGN(const wire::Whoami::Answer self, client.Whoami());
  wire::Recv recv{.timeout_ms = kHangTimeout};
  for (const wire::Peer& peer : self.hear_from) {
    if (peer.kind == "queue") recv.from = peer.name;
  }
  std::vector<wire::MessageId> held;
  const TakeBatch take = [&](uint32_t most) -> Result<std::vector<std::string>> {
    std::vector<std::string> jobs;
    if (most == 0) {
      BH_TRY(client.Ack(std::exchange(held, {})));
      return jobs;
    }
    recv.max = most;
    BH_ASSIGN(const std::vector<wire::Message> messages,
              held.empty() ? client.Recv(recv) : client.AckAndRecv(std::exchange(held, {}), recv));
    for (const wire::Message& message : messages) {
      held.push_back(message.id);
      jobs.emplace_back(message.body.bytes().value_or(""));
    }
    return jobs;
  };
  return TakeOrders<ClientOrder>(
      client, [&](Client&, const ClientOrder& order) { return TakeJobs(order, take); });
}

}  // namespace

std::vector<Role> MessageRoles() {
  return {{"job-sender", PlaySender},
          {"job-taker", PlayWorker},
          {"asker", PlayAsker},
          {"echo", PlayEcho}};
}

}  // namespace bulkhead::bench
