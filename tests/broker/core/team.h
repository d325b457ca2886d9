#pragma once

#include <gmock/gmock.h>

#include <map>

#include "broker/core/session.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"
#include "tests/storage/memory_store.h"

namespace bulkhead::core {

// What became of a call.
struct Heard {
  template <class Answer>
  Answer As() const {
    EXPECT_EQ(error(), "");
    const Result<Answer> answer = wire::Decode<Answer>(frame);
    return answer ? *answer : Answer{};
  }
  bool waiting() const { return frame.empty(); }
  // "code: message", "waiting", or empty for a success.
  std::string error() const;
  wire::Failure failure() const;

  std::string frame;
  std::vector<std::string> notices;  // "cause: message"
};

// A real core with everything around it in the test's hands. `who` is an instance or "operator",
// with "/x" after it for another client in the same life.
class Team {
 public:
  explicit Team(const std::string& topology, Limits limits = {});

  // The result is filled in when the answer comes.
  const Heard& Call(const std::string& who, wire::AgentCall command);
  const Heard& RepeatLastCall(const std::string& who);

  MessageId Send(const std::string& who, const std::string& to, const std::string& body);
  MessageId Ask(const std::string& who, const std::string& to, const std::string& body);
  // These do not wait. Without mail, the body is "nothing".
  wire::Message Recv(const std::string& who, std::optional<std::string> from = {});
  wire::Reply Wait(const std::string& who, MessageId request);
  std::string Ack(const std::string& who, MessageId id);
  std::string Reply(const std::string& who, MessageId id, const std::string& body);
  std::string_view State(MessageId id);

  void Disconnect(const std::string& who);
  void Exit(const std::string& instance, int code);
  void Kill(const std::string& instance);
  // As the shell does when an agent has done nothing for its `idle`.
  void Freeze(const std::string& instance);
  void Pass(Duration time);
  void RestartBroker();
  // Every sandbox and the broker vanish, and the next broker finds the clock so much later.
  void Reboot(Duration later);
  void Down();
  void Up();
  void Change(const std::string& topology, const std::set<std::string>& restarted = {});
  // Carries out the effects of Execute; lives that are ordered killed end at once.
  void Settle();

  Session::Options& options() { return options_; }  // For the next broker.
  Session& session() { return *session_; }
  const SessionView& view() const { return session_->view(); }
  template <class Command>
  AnswerTo<Command> Execute(const Command& command) {
    return session_->Execute(command, now_);
  }
  storage::MemoryStore& store() { return store_; }
  std::vector<std::string> Living() const;
  const std::vector<std::string>& removed_volumes() const { return removed_volumes_; }
  // A check of that volume will find unsaved work.
  void LeaveUnsavedWork(const std::string& volume) { unsaved_.insert(volume); }
  const std::vector<std::string>& emptied_volumes() const { return emptied_volumes_; }
  bool IsFrozen(const std::string& instance) const { return frozen_.contains(LifeOf(instance)); }
  LifeId LifeOf(const std::string& who) const;
  Instant now() const { return now_; }

 private:
  struct Client {
    ConnectionId connection{};
    Incoming last;
  };

  const Heard& Submit(const std::string& who, Incoming call);

  storage::MemoryStore store_;
  Session::Options options_;
  std::unique_ptr<Session> session_;
  Instant now_{std::chrono::hours(1)};
  std::map<std::string, LifeId> lives_;
  std::set<LifeId> frozen_;
  std::map<std::string, Client> clients_;
  std::map<uint64_t, Heard> heard_;
  uint64_t serial_ = 0;
  std::vector<std::string> removed_volumes_;
  std::vector<std::string> emptied_volumes_;
  std::set<std::string> unsaved_;
};

inline wire::Body Text(std::string_view text) { return wire::Body::Of(text); }

template <class T>
std::string BodyOf(const T& carrier) {
  return std::string(carrier.body.bytes().value_or("?"));
}

MATCHER_P2(IsMessage, body, attempt, "") {
  *result_listener << "which is \"" << BodyOf(arg) << "\", attempt " << arg.attempt;
  return BodyOf(arg) == body && arg.attempt == static_cast<uint32_t>(attempt);
}

}  // namespace bulkhead::core
