#pragma once

// One try of the atomic step, which is what every send, settlement and board write is. It checks
// everything, and only then changes anything.

#include "broker/core/boards.h"
#include "broker/core/budgets.h"
#include "broker/core/receiver_calls.h"
#include "broker/core/send_keys.h"

namespace bulkhead::core {

class AtomicStep {
 public:
  struct Parts {
    Context& context;
    MessageFlow& flow;
    Roster& roster;
    Grants& grants;
    Boards& boards;
    ReceiverCalls& receiver_calls;
    Budgets& budgets;
  };

  // `open` is false in a session that is stopped.
  AtomicStep(const Parts& parts, const Call& call, wire::Step& step, bool open);

  // Returns why the step cannot happen, or cannot yet. Otherwise it has happened, and `step` is
  // used up.
  std::optional<TryResult> Run(CallOutcome& outcome);

 private:
  struct Settlement {
    MessageRecord record;
    AttemptResult finding;
    bool retry = false;
    wire::Respond* response = nullptr;
    std::vector<wire::Attachment> artifacts;
  };
  struct Dispatch {
    wire::StepSend* send = nullptr;
    std::optional<MessageId> repeat_of;
    bool is_topic = false;
    std::vector<std::string> mailboxes;
    std::vector<wire::Attachment> artifacts;
    MessageRecord record;
    std::optional<MessageRecord> forwarded;
    std::optional<KeyRecord> key;  // The record to store for the send's `key`.
  };

  Result<void> Plan();
  Result<MessageRecord> Claim(MessageId id);
  bool IsSettledByCaller(MessageId id, bool by_nack) const;
  Result<void> PlanAck(MessageId id);
  Result<void> PlanNack(const wire::Nack& nack);
  Result<void> PlanReply(wire::Respond& reply);
  Result<void> PlanSend(wire::StepSend& send);
  Result<void> PlanKey(Dispatch& dispatch);
  Result<void> PlanRequest(const Route& route, Dispatch& dispatch) const;
  Result<void> PlanDestination(const Route& route, Dispatch& dispatch);
  Result<void> PlanInstance(const topologies::Agent& agent, const std::string& name);
  std::optional<TryResult> PlanBoardWrites();
  std::optional<TryResult> AwaitBudget();
  std::optional<TryResult> AwaitRoom() const;
  std::string SendKey(const wire::StepSend& send) const;
  void TakeOverReply(Dispatch& repeat);
  MessageId Commit(Dispatch& dispatch);
  void Commit(Settlement& settlement);

  Parts parts_;
  const Call& call_;
  wire::Step& step_;
  bool open_;
  std::set<MessageId> claimed_;
  std::set<std::string> created_;
  std::map<std::string, uint64_t> digests_;  // Of this step's new keys, by their rows.
  std::optional<MessageId> conflict_;        // The first message of the key that was refused.
  std::vector<Settlement> settlements_;
  std::vector<Dispatch> dispatches_;
  std::vector<BoardWritten> writes_;
};

// Fails if the topic has readers in the topology, and all of them have exited for good. A topic
// that has none there is only for the trace.
Result<void> CheckReadersLeft(const Roster& roster, const PolicyNode& topic);

}  // namespace bulkhead::core
