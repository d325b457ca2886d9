#include "tests/simulation/world/program.h"

#include <algorithm>

#include "protocol/wire/codec.h"

namespace bulkhead::simulation {
namespace {

constexpr size_t kMostInFlight = 5;

std::string TokenOf(const wire::Body& body) { return std::string(*body.bytes()); }

}  // namespace

template <class Op>
bool Program::IsPending() const {
  return std::any_of(pending_.begin(), pending_.end(), [](const auto& entry) {
    return std::holds_alternative<Op>(entry.second.call.command);
  });
}

void Program::Call(wire::AgentCall command, std::string token, bool quiet, bool must_succeed) {
  const uint64_t id = ++calls_;
  const uint64_t done = (pending_.empty() ? id : pending_.begin()->first) - 1;
  const core::Incoming call{
      .id = id, .client = name_, .done = done, .quiet = quiet, .command = std::move(command)};
  pending_[id] = {call, std::move(token), must_succeed};
  sent.push_back(call);
}

void Program::Resend() {
  sent.clear();
  for (const auto& [id, pending] : pending_) sent.push_back(pending.call);
}

void Program::Doubt() {
  for (auto& [id, pending] : pending_) pending.must_succeed = false;
  doubted_.insert(settled_.begin(), settled_.end());
}

bool Program::IsBusy() const {
  return !held_.empty() || has_lock_ || !sent.empty() ||
         std::any_of(pending_.begin(), pending_.end(), [](const auto& entry) {
           const core::Incoming& call = entry.second.call;
           return !call.quiet && !std::holds_alternative<wire::Recv>(call.command);
         });
}

void Program::Act(bool draining) {
  if (has_lock_ && dice_.OneIn(2)) {
    has_lock_ = false;
    model_.Unlocking(name_);
    return Call(wire::Unlock{"plan", "k"});
  }
  if (!held_.empty() && !dice_.OneIn(3)) return SettleSomething(draining);
  if (!IsPending<wire::Recv>() && held_.size() < 3) {
    wire::Recv recv{.max = 1 + dice_.Below(2)};
    if (!draining && dice_.OneIn(4)) recv.timeout_ms = Duration(dice_.Below(2000));
    return Call(recv);
  }
  if (draining || pending_.size() >= kMostInFlight) return;
  if (role_.uses_board && !has_lock_ && !IsPending<wire::Lock>() && dice_.OneIn(4)) {
    return Call(wire::Lock{"plan", "k"});
  }
  if (role_.uses_board && dice_.OneIn(8)) {
    const std::string token = NextToken();
    return Call(wire::BoardSet{"plan", "count", wire::Body::Of(token), {}, version_seen_}, token);
  }
  if (!mine_.empty() && dice_.OneIn(12)) return Call(wire::Cancel{dice_.Pick(mine_)});
  if (!role_.targets.empty()) SendSomething();
}

void Program::SendSomething() {
  const std::string token = NextToken();
  const std::string& to = dice_.Pick(role_.targets);
  const wire::Body body = wire::Body::Of(token);
  std::optional<std::string> key;
  if (to == "news" || dice_.OneIn(2)) {
    if (dice_.OneIn(5)) key = "k" + std::to_string(dice_.Below(4));
    return Call(wire::Send{to, body, {}, key}, token);
  }
  const bool detach = dice_.OneIn(2);
  Call(wire::Ask{.to = to, .body = body, .detach = detach, .mail = detach && dice_.OneIn(2)},
       token);
}

void Program::SettleSomething(bool draining) {
  std::swap(dice_.Pick(held_), held_.back());
  const wire::Message message = std::move(held_.back());
  held_.pop_back();
  const bool sure = model_.IsSureHolder(name_, message.id);
  model_.Releasing(name_, message.id);
  settled_.insert(message.id);
  if (!sure) doubted_.insert(message.id);
  const std::string token = TokenOf(message.body);
  // A quiet call is known to have succeeded only once a later one is answered.
  const bool quiet = pending_.empty() && dice_.OneIn(2);
  if (!draining && dice_.OneIn(6)) return Call(wire::Nack{message.id}, token, quiet, sure);
  // A topic's copies and the mail of a reply share their token with another message.
  const bool is_original = message.to != "news" && !message.reply_to;
  if (role_.next && is_original && dice_.OneIn(2)) {
    const wire::Body body = wire::Body::Of(token + ">");
    if (message.request) {
      return Call(wire::Step{.send = {{.to = *role_.next, .body = body, .forwards = message.id}}},
                  token, false, sure);
    }
    return Call(wire::Step{.ack = {message.id}, .send = {{*role_.next, body}}}, token, false, sure);
  }
  if (!message.request) return Call(wire::Ack{{message.id}}, token, quiet, sure);
  Call(wire::Respond{message.id, wire::Body::Of("re " + token)}, token, quiet, sure);
}

void Program::CheckReply(const std::string& token, const wire::Reply& reply) const {
  const std::string body = TokenOf(reply.body);
  Require(!reply.ok || body == "re " + token || body == "re " + token + ">",
          name_ + " asked " + token + " and got " + body);
}

void Program::HearSuccess(const Pending& pending, const std::string& frame) {
  const wire::AgentCall& command = pending.call.command;
  if (std::holds_alternative<wire::Recv>(command)) {
    auto answer = *wire::Decode<wire::Recv::Answer>(frame);
    for (wire::Message& message : answer.messages) {
      model_.Received(name_, message);
      if (doubted_.contains(message.id)) model_.Releasing(name_, message.id);
      // With a lease, it may get again what it still thinks it holds.
      std::erase_if(held_, [&](const wire::Message& held) { return held.id == message.id; });
      held_.push_back(std::move(message));
    }
  } else if (const auto* send = std::get_if<wire::Send>(&command)) {
    mine_.push_back(wire::Decode<wire::Send::Answer>(frame)->message);
    model_.Acknowledged(pending.token, mine_.back(), send->key);
  } else if (const auto* ask = std::get_if<wire::Ask>(&command)) {
    const auto answer = *wire::Decode<wire::Ask::Answer>(frame);
    mine_.push_back(answer.message);
    model_.Acknowledged(pending.token, answer.message, std::nullopt);
    if (answer.reply) CheckReply(pending.token, *answer.reply);
    if (!answer.reply && !*ask->mail) Call(wire::Wait{{answer.message}}, pending.token);
  } else if (std::holds_alternative<wire::Wait>(command)) {
    CheckReply(pending.token, wire::Decode<wire::Wait::Answer>(frame)->replies.at(0));
  } else if (std::holds_alternative<wire::Step>(command)) {
    model_.Acknowledged(pending.token + ">",
                        wire::Decode<wire::Step::Answer>(frame)->messages.at(0), std::nullopt);
  } else if (const auto* write = std::get_if<wire::BoardSet>(&command)) {
    version_seen_ = wire::Decode<wire::BoardSet::Answer>(frame)->version;
    model_.Wrote(pending.token, *write->if_version, version_seen_);
  } else if (std::holds_alternative<wire::Lock>(command)) {
    has_lock_ = true;
    model_.Locked(name_);
  }
}

void Program::Hear(const std::string& frame) {
  const auto header = *wire::Decode<wire::AnswerHeader>(frame);
  const auto entry = pending_.extract(*header.id);
  Require(!entry.empty(), name_ + " had a call answered twice");
  const Pending& pending = entry.mapped();
  std::erase_if(pending_, [&](const auto& other) {
    return other.second.call.quiet && other.first < *header.id;
  });
  if (header.ok) return HearSuccess(pending, frame);
  const Code code = CodeFromName(header.error->code);
  const auto* send = std::get_if<wire::Send>(&pending.call.command);
  if (code == Code::kConflict && send != nullptr) {
    Require(send->key && header.error->request, pending.token + " conflicts with no message");
    model_.Conflicted(pending.token, *send->key, *header.error->request);
  } else if (code == Code::kConflict) {
    version_seen_ = header.error->current ? header.error->current->version : 0;
    Require(std::get<wire::BoardSet>(pending.call.command).if_version != version_seen_,
            pending.token + " was refused although it had the version");
    model_.Refused(pending.token);
  }
  const bool is_refusal_of_late =
      code == Code::kNotHeld || code == Code::kNotFound || code == Code::kDenied;
  Require(code != Code::kInvalid && code != Code::kFailed && code != Code::kUnsupported &&
              !(is_refusal_of_late && pending.must_succeed),
          name_ + " was told: " + header.error->message);
}

}  // namespace bulkhead::simulation
