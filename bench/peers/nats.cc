// NATS core and JetStream through libnats. Its objects last as long as the process.

#include <nats/nats.h>

#include <atomic>
#include <memory>

#include "base/format.h"
#include "bench/peers/parts.h"

namespace bulkhead::bench {
namespace {

using NatsMessage = std::unique_ptr<natsMsg, decltype(&natsMsg_Destroy)>;

constexpr int64_t kNatsTimeoutMs = 60'000;

Result<void> Check(natsStatus status) {
  if (status == NATS_OK) return {};
  const char* detail = nats_GetLastError(nullptr);
  return Fail(Code::kFailed, "NATS: {} {}", natsStatus_GetText(status),
              detail != nullptr ? detail : "");
}

std::string BodyOf(const NatsMessage& message) {
  const char* data = natsMsg_GetData(message.get());
  return {data, data + natsMsg_GetDataLength(message.get())};
}

class Nats {
 public:
  // Unless `at_once`, the library's own thread gathers what is published into larger writes.
  Result<void> Connect(const std::string& url, bool at_once) {
    natsOptions* options = nullptr;
    BH_TRY(Check(natsOptions_Create(&options)));
    BH_TRY(Check(natsOptions_SetURL(options, url.c_str())));
    BH_TRY(Check(natsOptions_SetSendAsap(options, at_once)));
    BH_TRY(Check(natsOptions_SetAllowReconnect(options, false)));
    return Check(natsConnection_Connect(&connection_, options));
  }

  // From here on, messages go through streams of the same names as their subjects.
  Result<void> UseStreams() {
    jsOptions options;
    jsOptions_Init(&options);
    options.Wait = kNatsTimeoutMs;
    options.PublishAsync.ErrHandler = [](jsCtx*, jsPubAckErr*, void* self) {
      static_cast<Nats*>(self)->refused_ = true;
    };
    options.PublishAsync.ErrHandlerClosure = this;
    BH_TRY(Check(natsConnection_JetStream(&streams_, connection_, &options)));
    for (const char* name : {"jobs", "replies"}) {
      jsStreamConfig stream;
      jsStreamConfig_Init(&stream);
      stream.Name = name;
      stream.Storage = js_FileStorage;
      BH_TRY(Check(js_AddStream(nullptr, streams_, &stream, nullptr, nullptr)));
    }
    return {};
  }

  // The server pushes each message, which is faster than asking for it. Replies have one reader,
  // so they are not acknowledged.
  Result<void> Subscribe(std::string_view subject) {
    const std::string name(subject);
    if (streams_ == nullptr) {
      BH_TRY(Check(natsConnection_SubscribeSync(&inbox_, connection_, name.c_str())));
      return Flush();
    }
    jsSubOptions options;
    jsSubOptions_Init(&options);
    options.Config.Durable = "reader";
    options.Config.AckPolicy = subject == "jobs" ? js_AckExplicit : js_AckNone;
    return Check(js_SubscribeSync(&inbox_, streams_, name.c_str(), nullptr, &options, nullptr));
  }

  // Workers pull from one consumer.
  Result<void> JoinWorkers() {
    jsSubOptions options;
    jsSubOptions_Init(&options);
    options.Config.AckPolicy = js_AckExplicit;
    options.Config.MaxAckPending = 100'000;
    options.Config.AckWait = int64_t{3600} * 1'000'000'000;
    return Check(
        js_PullSubscribe(&inbox_, streams_, "jobs", "workers", nullptr, &options, nullptr));
  }

  // Does not wait for the stream's acknowledgement.
  Result<void> Publish(const char* subject, const std::string& body) {
    const auto size = static_cast<int>(body.size());
    if (streams_ == nullptr) {
      return Check(natsConnection_Publish(connection_, subject, body.data(), size));
    }
    return Check(js_PublishAsync(streams_, subject, body.data(), size, nullptr));
  }

  Result<void> AwaitPublished() {
    BH_TRY(Flush());  // Or else the library's thread would first wait a millisecond for more.
    BH_TRY(Check(js_PublishAsyncComplete(streams_, nullptr)));
    if (refused_) return Error{Code::kFailed, "JetStream refused a message"};
    return {};
  }

  Result<NatsMessage> Next() {
    natsMsg* message = nullptr;
    natsStatus status = NATS_TIMEOUT;
    while (status == NATS_TIMEOUT)
      status = natsSubscription_NextMsg(&message, inbox_, kNatsTimeoutMs);
    BH_TRY(Check(status));
    return NatsMessage(message, natsMsg_Destroy);
  }

  Result<std::vector<NatsMessage>> Fetch(uint32_t most) {
    natsMsgList list{};
    // A full batch from one request. Every worker's share is known, so the batch does fill.
    jsFetchRequest request{.Expires = kNatsTimeoutMs * 1'000'000, .Batch = static_cast<int>(most)};
    BH_TRY(Check(natsSubscription_FetchRequest(&list, inbox_, &request)));
    std::vector<NatsMessage> messages;
    messages.reserve(list.Count);
    for (int i = 0; i < list.Count; ++i) {
      messages.emplace_back(std::exchange(list.Msgs[i], nullptr), natsMsg_Destroy);
    }
    natsMsgList_Destroy(&list);
    return messages;
  }

  Result<void> Ack(const NatsMessage& message) {
    return streams_ == nullptr ? Result<void>() : Check(natsMsg_Ack(message.get(), nullptr));
  }

  Result<void> Flush() { return Check(natsConnection_FlushTimeout(connection_, kNatsTimeoutMs)); }

 private:
  natsConnection* connection_ = nullptr;
  jsCtx* streams_ = nullptr;
  natsSubscription* inbox_ = nullptr;
  std::atomic<bool> refused_ = false;
};

Result<void> AskNats(Nats& nats) {
  BH_TRY(nats.Subscribe("replies"));
  const AskOnce ask = [&](const std::string& request) -> Result<std::string> {
    BH_TRY(nats.Publish("jobs", request));
    BH_ASSIGN(const NatsMessage reply, nats.Next());
    return BodyOf(reply);
  };
  return ObeyOrders([&](const ClientOrder& order) { return TimeAsks(order, ask); });
}

Result<void> EchoNats(Nats& nats) {
  BH_TRY(nats.Subscribe("jobs"));
  BH_TRY(SayReady());
  while (true) {
    BH_ASSIGN(const NatsMessage request, nats.Next());
    BH_TRY(nats.Publish("replies", EchoOf(BodyOf(request))));
    BH_TRY(nats.Ack(request));
  }
}

Result<void> SendToNats(Nats& nats) {
  const SendBatch send = [&](const std::vector<std::string>& jobs) -> Result<void> {
    for (const std::string& job : jobs) BH_TRY(nats.Publish("jobs", job));
    return nats.AwaitPublished();
  };
  return ObeyOrders([&](const ClientOrder& order) { return SendJobs(order, send); });
}

Result<void> TakeFromNats(Nats& nats) {
  BH_TRY(nats.JoinWorkers());
  std::vector<NatsMessage> held;
  const TakeBatch take = [&](uint32_t most) -> Result<std::vector<std::string>> {
    std::vector<std::string> jobs;
    for (const NatsMessage& message : held) {
      // The consumer takes them in order, so the last one's confirmation covers the rest.
      const bool last = most == 0 && message == held.back();
      BH_TRY(last ? Check(natsMsg_AckSync(message.get(), nullptr, nullptr)) : nats.Ack(message));
    }
    held.clear();
    if (most == 0) return jobs;
    BH_ASSIGN(held, nats.Fetch(most));
    for (const NatsMessage& message : held) jobs.push_back(BodyOf(message));
    return jobs;
  };
  return ObeyOrders([&](const ClientOrder& order) { return TakeJobs(order, take); });
}

}  // namespace

Result<void> PlayNats(PeerRole part, const std::string& address) {
  Nats nats;
  BH_TRY(nats.Connect(address, /*at_once=*/true));
  if (part == PeerRole::kAsker) return AskNats(nats);
  if (part == PeerRole::kEcho) return EchoNats(nats);
  return NoSuchPart();
}

Result<void> PlayJetStream(PeerRole part, const std::string& address) {
  Nats nats;
  BH_TRY(nats.Connect(address, /*at_once=*/part == PeerRole::kAsker || part == PeerRole::kEcho));
  BH_TRY(nats.UseStreams());
  if (part == PeerRole::kAsker) return AskNats(nats);
  if (part == PeerRole::kEcho) return EchoNats(nats);
  if (part == PeerRole::kSender) return SendToNats(nats);
  if (part == PeerRole::kWorker) return TakeFromNats(nats);
  return NoSuchPart();
}

}  // namespace bulkhead::bench
