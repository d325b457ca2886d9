#include "tests/broker/core/team.h"

#include "topologies/reader.h"

namespace bulkhead::core {
namespace {

std::shared_ptr<const topologies::Topology> Parse(const std::string& text) {
  auto topology = topologies::Read({text, "/team.yaml", "/"}, {});
  if (!topology) throw std::invalid_argument(topology.error().message);
  return std::make_shared<const topologies::Topology>(std::move(*topology));
}

}  // namespace

wire::Failure Heard::failure() const {
  const auto header = wire::Decode<wire::AnswerHeader>(frame);
  return header ? header->error.value_or(wire::Failure{}) : wire::Failure{};
}

std::string Heard::error() const {
  if (waiting()) return "waiting";
  return failure().code.empty() ? "" : failure().code + ": " + failure().message;
}

Team::Team(const std::string& topology, Limits limits)
    : options_{1, "team", Parse(topology), 0, limits, std::chrono::seconds(5), 50, 2} {
  RestartBroker();
  Up();
}

void Team::RestartBroker() {
  ++options_.epoch;
  session_ = *Session::Load(store_, options_, now_);
  for (auto& [who, client] : clients_) client.connection = ConnectionId{++serial_};
  Settle();
}

void Team::Reboot(Duration later) {
  now_ += later;
  ++options_.epoch;
  session_ = *Session::Load(store_, options_, now_);
  for (const InstanceRef& place : session_->view().Lives())
    session_->Execute(NoteVanished{place.life}, now_);
  for (const ProcessId& process : session_->view().AbsentProcesses())
    session_->Execute(EndProcess{process}, now_);
  clients_.clear();
  Settle();
}

void Team::Settle() {
  Effects effects = *session_->TakeEffects();
  store_.Write(effects.batch);
  for (Outgoing& out : effects.outgoing) {
    if (out.frame.empty()) continue;
    if (const auto id = wire::Decode<wire::AnswerHeader>(out.frame)->id) {
      heard_[*id].frame = std::move(out.frame);
    } else {
      const auto notice = *wire::Decode<wire::Notice>(out.frame);
      heard_[notice.call].notices.push_back(notice.stall.cause + ": " + notice.stall.message);
    }
  }
  std::vector<LifeId> killed;
  std::vector<std::string> checked;
  for (const LifeOrder& order : effects.orders) {
    if (order.kind == LifeOrder::Kind::kStart) lives_[order.place.instance] = order.place.life;
    if (order.kind == LifeOrder::Kind::kKill) killed.push_back(order.place.life);
    if (order.kind == LifeOrder::Kind::kFreeze) frozen_.insert(order.place.life);
    if (order.kind == LifeOrder::Kind::kEmptyVolume) emptied_volumes_.push_back(order.place.volume);
    if (order.kind == LifeOrder::Kind::kThaw) frozen_.erase(order.place.life);
    if (order.kind == LifeOrder::Kind::kRemoveVolume)
      removed_volumes_.push_back(order.place.volume);
    if (order.kind == LifeOrder::Kind::kCheckVolume) checked.push_back(order.place.volume);
  }
  for (const std::string& volume : checked)
    session_->Execute(NoteVolumeChecked{volume, unsaved_.contains(volume)}, now_);
  for (const LifeId life : killed) session_->Execute(EndLife{life, {"was killed"}}, now_);
  const bool is_due = session_->NextDeadline().value_or(Instant::max()) <= now_;
  if (is_due) session_->Execute(Tick{}, now_);
  if (is_due || !killed.empty() || !checked.empty()) Settle();
}

LifeId Team::LifeOf(const std::string& who) const {
  const std::string instance = who.substr(0, who.find('/'));
  return instance == "operator" ? kOperatorLife : lives_.at(instance);
}

const Heard& Team::Submit(const std::string& who, Incoming call) {
  const auto [entry, is_new] = clients_.try_emplace(who);
  Client& client = entry->second;
  if (is_new || client.last.life != LifeOf(who)) client.connection = ConnectionId{++serial_};
  call.connection = client.connection;
  call.life = LifeOf(who);
  call.process = {static_cast<int32_t>(1 + std::hash<std::string>()(who) % 100'000)};
  if (!who.ends_with("/unnamed")) call.client = entry->first;
  client.last = call;
  Heard& heard = heard_[call.id] = {};
  session_->Apply(std::move(call), now_);
  Settle();
  return heard;
}

const Heard& Team::Call(const std::string& who, wire::AgentCall command) {
  return Submit(who, {.id = ++serial_, .command = std::move(command)});
}

const Heard& Team::RepeatLastCall(const std::string& who) {
  return Submit(who, clients_.at(who).last);
}

MessageId Team::Send(const std::string& who, const std::string& to, const std::string& body) {
  return Call(who, wire::Send{to, Text(body)}).As<wire::Send::Answer>().message;
}

MessageId Team::Ask(const std::string& who, const std::string& to, const std::string& body) {
  return Call(who, wire::Ask{.to = to, .body = Text(body), .detach = true})
      .As<wire::Ask::Answer>()
      .message;
}

wire::Message Team::Recv(const std::string& who, std::optional<std::string> from) {
  const auto answer =
      Call(who, wire::Recv{Duration(0), 1, std::move(from)}).As<wire::Recv::Answer>();
  return answer.messages.empty() ? wire::Message{.body = Text("nothing")} : answer.messages[0];
}

wire::Reply Team::Wait(const std::string& who, MessageId request) {
  const auto answer = Call(who, wire::Wait{{request}, false, Duration(0)}).As<wire::Wait::Answer>();
  return answer.replies.empty() ? wire::Reply{.body = Text("nothing")} : answer.replies[0];
}

std::string Team::Ack(const std::string& who, MessageId id) {
  return Call(who, wire::Ack{{id}}).error();
}

std::string Team::Reply(const std::string& who, MessageId id, const std::string& body) {
  return Call(who, wire::Respond{id, Text(body)}).error();
}

std::string_view Team::State(MessageId id) {
  return NameOf(Call("operator", wire::Status{id}).As<wire::Status::Answer>().state);
}

void Team::Disconnect(const std::string& who) {
  session_->Execute(CloseConnection{clients_.at(who).connection}, now_);
  clients_.at(who).connection = ConnectionId{++serial_};
  Settle();
}

void Team::Exit(const std::string& instance, int code) {
  session_->Execute(EndLife{LifeOf(instance), {"exited with code " + std::to_string(code), code}},
                    now_);
  Settle();
}

void Team::Kill(const std::string& instance) {
  session_->Execute(EndLife{LifeOf(instance), {"was killed by signal 9", std::nullopt, 9}}, now_);
  Settle();
}

void Team::Freeze(const std::string& instance) {
  frozen_.insert(LifeOf(instance));
  session_->Execute(NoteFrozen{LifeOf(instance), true}, now_);
}

void Team::Pass(Duration time) {
  const Instant end = now_ + time;
  while (now_ < end) {
    now_ = std::min(end, session_->NextDeadline().value_or(end));
    Settle();
  }
}

void Team::Down() {
  session_->Execute(StopSession{"the test stopped it", std::nullopt}, now_);
  Settle();
}

void Team::Up() {
  session_->Execute(OpenSession{false}, now_);
  session_->Execute(StartSession{}, now_);
  Settle();
}

void Team::Change(const std::string& topology, const std::set<std::string>& restarted) {
  options_.topology = Parse(topology);
  session_->Execute(Reconfigure{options_.topology, restarted, ""}, now_);
  Settle();
}

std::vector<std::string> Team::Living() const {
  std::vector<std::string> names;
  for (const InstanceRef& place : session_->view().Lives()) names.push_back(place.instance);
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace bulkhead::core
