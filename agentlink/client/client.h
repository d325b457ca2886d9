#pragma once

// The C++ library for agents, Bulkhead::agentlink.
//
//   BH_ASSIGN(Client client, Client::Connect());
//   BH_ASSIGN(const Reply reply, client.Ask({.to = "coder", .body = Body::Of("fix the parser")}));
//
// protocol/wire/calls.h has the fields of each call.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "agentlink/artifact/transfer.h"
#include "agentlink/channel/channel.h"
#include "base/result.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::agentlink {

using wire::Attachment;
using wire::BoardEntry;
using wire::Body;
using wire::Message;
using wire::MessageId;
using wire::Reply;

enum class TransportKind {
  kZmq,     // cppzmq.
  kDirect,  // The same protocol without libzmq's I/O thread, and so faster.
};

struct ClientOptions {
  TransportKind transport = TransportKind::kZmq;
  std::filesystem::path socket;  // By default, the one that $AGENTLINK_ENDPOINT names.
};

// One client of the broker, for one thread at a time. Every call waits for its answer, through
// broker restarts, and is never done twice. The messages that it holds and its locks are released
// when it is destroyed or its process ends.
class Client {
 public:
  static Result<Client> Connect(const ClientOptions& options = {});

  explicit Client(std::unique_ptr<Channel> channel);
  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  Result<wire::Whoami::Answer> Whoami() { return Call(wire::Whoami{}); }

  // Sending. A request that ended without an answer gives a Reply too, so check Reply::ok.
  Result<MessageId> Send(const wire::Send& send);
  Result<Reply> Ask(const wire::Ask& ask);
  Result<MessageId> AskDetached(wire::Ask ask);
  // Waits for the replies to all the requests, and returns them in the same order.
  Result<std::vector<Reply>> Wait(const std::vector<MessageId>& requests,
                                  std::optional<Duration> timeout = {});
  // Waits until at least one request has ended, and returns the replies so far.
  Result<wire::Wait::Answer> WaitAny(std::vector<MessageId> requests,
                                     std::optional<Duration> timeout = {}) {
    return Call(wire::Wait{.messages = std::move(requests), .any = true, .timeout_ms = timeout});
  }
  Result<wire::Follow::Answer> Follow(const wire::Follow& follow) { return Call(follow); }
  Result<wire::Status::Answer> Status(MessageId message) { return Call(wire::Status{message}); }
  Result<void> Cancel(MessageId message) { return Do(wire::Cancel{message}); }
  // `listener` is called while Ask, Wait or Follow waits because of a pause or a spent budget. By
  // default a line goes to stderr; an empty function turns that off.
  void OnStall(std::function<void(const wire::Stall&)> listener);

  // Receiving. Each message is held until it is settled. There are none when the timeout passes.
  Result<std::vector<Message>> Recv(const wire::Recv& recv = {});
  Result<void> Respond(const wire::Respond& reply) { return Do(reply); }
  Result<void> Ack(std::vector<MessageId> messages) { return Do(wire::Ack{std::move(messages)}); }
  Result<void> Nack(const wire::Nack& nack) { return Do(nack); }
  // Settles one message and receives the next, in one write and one wake-up. If settling is
  // refused, that error is returned at once; the `recv` stays in flight, and the next call that
  // receives finishes it.
  Result<std::vector<Message>> RespondAndRecv(const wire::Respond& reply,
                                              const wire::Recv& recv = {});
  Result<std::vector<Message>> AckAndRecv(std::vector<MessageId> messages,
                                          const wire::Recv& recv = {});

  // While working on a held message. Hold keeps it held after this client ends.
  Result<void> Hold(MessageId message) { return Do(wire::Hold{message}); }
  Result<void> Renew(MessageId message) { return Do(wire::Renew{message}); }
  Result<void> Stream(MessageId request, std::string piece) {
    return Do(wire::Stream{request, {std::move(piece)}});
  }
  Result<wire::Ended> WatchHold(MessageId message, std::optional<Duration> timeout = {});

  // Boards.
  Result<uint64_t> BoardSet(const wire::BoardSet& set);  // The key's new version.
  Result<wire::BoardGet::Answer> BoardGet(std::string board, std::string key) {
    return Call(wire::BoardGet{std::move(board), std::move(key)});
  }
  Result<void> BoardDelete(std::string board, std::string key) {
    return Do(wire::BoardSet{.board = std::move(board), .key = std::move(key), .deleted = true});
  }
  Result<wire::BoardList::Answer> BoardList(const wire::BoardList& list) { return Call(list); }
  Result<wire::BoardWatch::Answer> BoardWatch(const wire::BoardWatch& watch) { return Call(watch); }
  Result<void> Lock(std::string board, std::string key, std::optional<Duration> timeout = {}) {
    return Do(wire::Lock{std::move(board), std::move(key), timeout});
  }
  Result<void> Unlock(std::string board, std::string key) {
    return Do(wire::Unlock{std::move(board), std::move(key)});
  }

  // Settles, sends and writes boards together, or not at all.
  Result<wire::Step::Answer> Step(const wire::Step& step) { return Call(step); }

  Result<void> Stop(std::string instance) { return Do(wire::Stop{std::move(instance)}); }

  // Stores a file or folder, and gives what to put in a message's `artifacts`.
  Result<Attachment> Put(const std::filesystem::path& path,
                         const artifact::PutOptions& options = {});
  // Makes `destination` a copy of the file or folder.
  Result<void> Get(const Attachment& attachment, const std::filesystem::path& destination,
                   const artifact::GetOptions& options = {});
  Result<void> Get(std::string_view ref, const std::filesystem::path& destination,
                   const artifact::GetOptions& options = {});
  // Saves a message's or a reply's artifacts in `folder` under their names, and gives the paths.
  Result<std::vector<std::filesystem::path>> Fetch(const std::vector<Attachment>& artifacts,
                                                   const std::filesystem::path& folder = ".",
                                                   const artifact::GetOptions& options = {});

  // What came with the last refusal: the request of an Ask that timed out, the requests still
  // pending after a Wait, or the current entry or a key's first message after a conflict.
  const wire::Failure& last_failure() const { return last_failure_; }

  // For many calls in flight, or waiting on descriptors too: see agentlink/channel/channel.h.
  Channel& channel() { return *channel_; }

 private:
  template <class Answer>
  Result<Answer> Finish(CallId call) {
    BH_ASSIGN(const Answered answered, channel_->Finish(call));
    last_failure_ = answered.failure.value_or(wire::Failure());
    return answered.As<Answer>();
  }
  template <class Op>
  Result<typename Op::Answer> Call(const Op& op) {
    return Finish<typename Op::Answer>(channel_->Start(op));
  }
  template <class Op>
  Result<void> Do(const Op& op) {
    BH_TRY(Call(op));
    return {};
  }
  template <class Op>
  Result<std::vector<Message>> SettleAndRecv(const Op& settle, const wire::Recv& recv);

  std::unique_ptr<Channel> channel_;
  std::optional<CallId> begun_recv_;
  wire::Failure last_failure_;
};

}  // namespace bulkhead::agentlink
