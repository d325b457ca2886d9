// Drives the C++ library: on cppzmq, or with DRIVE_DIRECT set on its own transport.

#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "agentlink/client/client.h"
#include "base/text.h"
#include "frontends/library/control.h"
#include "frontends/library/team.h"
#include "protocol/wire/codec.h"

namespace bulkhead {
namespace {

using agentlink::Client;
using nlohmann::json;

// Gives `body` and `value` the form that the wire has.
void ToWire(json& call) {
  for (const char* key : {"body", "value"}) {
    if (!call.contains(key) || !call[key].contains("$bytes")) continue;
    const std::string hex = call[key]["$bytes"];
    std::vector<uint8_t> bytes;
    for (size_t i = 0; i < hex.size(); i += 2) {
      bytes.push_back(std::stoi(hex.substr(i, 2), nullptr, 16));
    }
    call[key] = json::binary(bytes);
  }
  for (const char* key : {"send", "board_set"}) {
    if (!call.contains(key)) continue;
    for (json& item : call[key]) ToWire(item);
  }
  if (call.contains("reason")) call["error"] = call["reason"];
}

void FromWire(json& value) {
  if (value.is_binary()) {
    const auto& bytes = value.get_binary();
    value = {{"$bytes", Hex(std::string(bytes.begin(), bytes.end()))}};
  } else if (value.is_structured()) {
    for (json& item : value) FromWire(item);
  }
}

template <class T>
json JsonOf(const T& value) {
  std::string packed;
  wire::Encoder(packed).Write(value);
  return json::from_msgpack(packed);
}

// One line of input.
class Call {
 public:
  Call(Client& client, json call) : client_(client), call_(std::move(call)) { ToWire(call_); }

  Result<json> Make() {
    for (const json& path : call_.value("attach", json::array())) {
      BH_ASSIGN(const wire::Attachment attachment, client_.Put(path.get<std::string>()));
      call_["artifacts"].push_back(JsonOf(attachment));
    }
    const std::string op = call_["op"];
    if (op == "whoami") return Whoami();
    if (op == "send") return Under("message", client_.Send(As<wire::Send>()));
    if (op == "ask") return Ask();
    if (op == "ask_detached") return Under("message", client_.AskDetached(As<wire::Ask>()));
    if (op == "wait") return Under("replies", client_.Wait(As<wire::Wait>().messages, timeout()));
    if (op == "status") return Whole(client_.Status(message()));
    if (op == "cancel") return Done(client_.Cancel(message()));
    if (op == "recv") return Recv();
    if (op == "reply") return Done(client_.Respond(As<wire::Respond>()));
    if (op == "ack") return Done(client_.Ack({message()}));
    if (op == "nack") return Done(client_.Nack(As<wire::Nack>()));
    if (op == "step") return Whole(client_.Step(As<wire::Step>()));
    if (op == "put") return Whole(client_.Put(Text("path")));
    if (op == "get") return Done(client_.Get(Text("ref"), Text("path")));
    if (op == "stop") return Done(client_.Stop(Text("instance")));
    if (op == "lock") return Done(client_.Lock(Text("board"), Text("key"), timeout()));
    if (op == "unlock") return Done(client_.Unlock(Text("board"), Text("key")));
    return OnBoard(op);
  }

 private:
  template <class T>
  T As() const {
    std::string packed;
    json::to_msgpack(call_, packed);
    return *wire::Decode<T>(packed);
  }
  std::string Text(const char* key) const { return call_.at(key); }
  wire::MessageId message() const { return As<wire::Status>().message; }
  std::optional<Duration> timeout() const { return As<wire::Recv>().timeout_ms; }

  static Result<json> Done(const Result<void>& result) {
    BH_TRY(result);
    return json::object();
  }
  template <class T>
  static Result<json> Whole(const Result<T>& result) {
    BH_TRY(result);
    return JsonOf(*result);
  }
  template <class T>
  static Result<json> Under(const char* key, const Result<T>& result) {
    BH_TRY(result);
    return json{{key, JsonOf(*result)}};
  }

  Result<json> Whoami() {
    BH_ASSIGN(json me, Whole(client_.Whoami()));
    for (json& peer : me["send_to"]) peer = json(peer["name"]);
    return me;
  }

  Result<json> Ask() {
    BH_ASSIGN(json reply, Whole(client_.Ask(As<wire::Ask>())));
    reply.erase("error");  // That of a failed reply, which is no refusal.
    return reply;
  }

  Result<json> Recv() {
    BH_ASSIGN(const auto mail, client_.Recv(As<wire::Recv>()));
    if (mail.empty()) return json{{"id", nullptr}};
    json message = JsonOf(mail.front());
    message.erase("error");
    return message;
  }

  Result<json> OnBoard(const std::string& op) {
    if (op == "board_set") return Under("version", client_.BoardSet(As<wire::BoardSet>()));
    if (op == "board_delete") return Done(client_.BoardDelete(Text("board"), Text("key")));
    if (op == "board_list") return Whole(client_.BoardList(As<wire::BoardList>()));
    if (op == "board_get") {
      BH_ASSIGN(const auto found, client_.BoardGet(Text("board"), Text("key")));
      return found.entry ? JsonOf(*found.entry) : json{{"key", nullptr}};
    }
    BH_CHECK(op == "board_watch");
    for (auto watch = As<wire::BoardWatch>();;) {
      BH_ASSIGN(const auto changes, client_.BoardWatch(watch));
      if (!changes.entries.empty()) return JsonOf(changes.entries.front());
      watch.after = changes.revision;
    }
  }

  Client& client_;
  json call_;
};

json Refusal(const Error& error, const wire::Failure& failure) {
  json refusal = {{"error", CodeName(error.code)}, {"text", error.message}};
  if (failure.pending) refusal["pending"] = JsonOf(*failure.pending);
  if (failure.request) refusal["pending"] = json::array({JsonOf(*failure.request)});
  if (failure.current) refusal["version"] = failure.current->version;
  return refusal;
}

void Drive(Client& client) {
  for (std::string line; std::getline(std::cin, line);) {
    Result<json> made = Call(client, json::parse(line)).Make();
    json outcome = made ? std::move(*made) : Refusal(made.error(), client.last_failure());
    FromWire(outcome);
    std::cout << outcome << '\n' << std::flush;
  }
}

Result<void> Run(const char* session) {
  const auto transport = std::getenv("DRIVE_DIRECT") != nullptr ? agentlink::TransportKind::kDirect
                                                                : agentlink::TransportKind::kZmq;
  if (session != nullptr && transport == agentlink::TransportKind::kZmq) {
    BH_ASSIGN(Team team, Team::Connect(session));
    Drive(team);
  } else if (session != nullptr) {
    BH_ASSIGN(const Home home, Home::Open());
    BH_ASSIGN(Client client, Client::Connect({transport, home.control_socket()}));
    client.channel().SetSession(session);
    Drive(client);
  } else {
    BH_ASSIGN(Client client, Client::Connect({.transport = transport}));
    Drive(client);
  }
  return {};
}

}  // namespace
}  // namespace bulkhead

int main(int /*count*/, char** words) {
  const bulkhead::Result<void> ran = bulkhead::Run(words[1]);
  if (!ran) std::cerr << ran.error().message << '\n';
  return ran ? 0 : 1;
}
