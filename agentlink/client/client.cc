#include "agentlink/client/client.h"

#include <map>

#include "base/path.h"

namespace bulkhead::agentlink {

Result<Client> Client::Connect(const ClientOptions& options) {
  fs::path socket = options.socket;
  if (socket.empty()) {
    BH_ASSIGN(socket, AgentSocket());
  }
  const auto make = options.transport == TransportKind::kDirect ? DirectTransport : ZmqTransport;
  return Client(std::make_unique<Channel>(make(std::move(socket)), Channel::Options()));
}

Client::Client(std::unique_ptr<Channel> channel) : channel_(std::move(channel)) {
  channel_->OnStall(PrintStall);
}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

template <class Op>
Result<std::vector<Message>> Client::SettleAndRecv(const Op& settle, const wire::Recv& recv) {
  if (begun_recv_) {
    BH_TRY(Do(settle));
    return Recv(recv);
  }
  const CallId settling = channel_->StartQuiet(settle);
  begun_recv_ = channel_->Start(recv);
  BH_TRY(Finish<wire::Empty>(settling));
  return Recv(recv);
}

Result<MessageId> Client::Send(const wire::Send& send) {
  BH_ASSIGN(const wire::Send::Answer answer, Call(send));
  return answer.message;
}

Result<Reply> Client::Ask(const wire::Ask& ask) {
  if (ask.detach.value_or(false)) {
    return Error{Code::kInvalid, "Ask waits for the reply; use AskDetached"};
  }
  Result<wire::Ask::Answer> answer = Call(ask);
  if (!answer && last_failure_.reply) return *last_failure_.reply;
  if (!answer) return answer.error();
  if (!answer->reply) return Error{Code::kFailed, "the broker's answer has no reply"};
  return std::move(*answer->reply);
}

Result<MessageId> Client::AskDetached(wire::Ask ask) {
  ask.detach = true;
  BH_ASSIGN(const wire::Ask::Answer answer, Call(ask));
  return answer.message;
}

Result<std::vector<Reply>> Client::Wait(const std::vector<MessageId>& requests,
                                        std::optional<Duration> timeout) {
  std::map<MessageId, Reply> by_request;
  // All have ended by the first answer; further calls only fetch what did not fit in it.
  for (wire::Wait wait{.messages = requests, .timeout_ms = timeout}; !wait.messages.empty();) {
    BH_ASSIGN(wire::Wait::Answer answer, Call(wait));
    for (Reply& reply : answer.replies) {
      const MessageId request = reply.id;
      by_request[request] = std::move(reply);
    }
    wait = {.messages = std::move(answer.pending)};
  }
  std::vector<Reply> replies;
  replies.reserve(requests.size());
  for (const MessageId request : requests) replies.push_back(by_request[request]);
  return replies;
}

void Client::OnStall(std::function<void(const wire::Stall&)> listener) {
  if (!listener) return channel_->OnStall({});
  channel_->OnStall(
      [listener = std::move(listener)](CallId, const wire::Stall& stall) { listener(stall); });
}

Result<std::vector<Message>> Client::Recv(const wire::Recv& recv) {
  const CallId call = begun_recv_ ? *begun_recv_ : channel_->Start(recv);
  begun_recv_.reset();
  BH_ASSIGN(wire::Recv::Answer answer, Finish<wire::Recv::Answer>(call));
  return std::move(answer.messages);
}

Result<std::vector<Message>> Client::RespondAndRecv(const wire::Respond& reply,
                                                    const wire::Recv& recv) {
  return SettleAndRecv(reply, recv);
}

Result<std::vector<Message>> Client::AckAndRecv(std::vector<MessageId> messages,
                                                const wire::Recv& recv) {
  return SettleAndRecv(wire::Ack{std::move(messages)}, recv);
}

Result<wire::Ended> Client::WatchHold(MessageId message, std::optional<Duration> timeout) {
  BH_ASSIGN(const wire::WatchHold::Answer answer, Call(wire::WatchHold{message, timeout}));
  return answer.ended;
}

Result<uint64_t> Client::BoardSet(const wire::BoardSet& set) {
  BH_ASSIGN(const wire::BoardSet::Answer answer, Call(set));
  return answer.version;
}

Result<Attachment> Client::Put(const fs::path& path, const artifact::PutOptions& options) {
  return artifact::Put(*channel_, path, options);
}

Result<void> Client::Get(const Attachment& attachment, const fs::path& destination,
                         const artifact::GetOptions& options) {
  return artifact::Get(*channel_, attachment, destination, options);
}

Result<void> Client::Get(std::string_view ref, const fs::path& destination,
                         const artifact::GetOptions& options) {
  return artifact::Get(*channel_, ref, destination, options);
}

Result<std::vector<fs::path>> Client::Fetch(const std::vector<Attachment>& artifacts,
                                            const fs::path& folder,
                                            const artifact::GetOptions& options) {
  std::vector<fs::path> paths;
  for (const Attachment& attachment : artifacts) {
    BH_TRY(artifact::GetInto(*channel_, attachment, folder, options));
    paths.push_back(folder / attachment.name);
  }
  return paths;
}

}  // namespace bulkhead::agentlink
