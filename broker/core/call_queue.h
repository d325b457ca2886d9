#pragma once

// Takes each call from its arrival to its answer. It recognises repeats, keeps the calls that must
// wait, tries them again, and cleans up after a client that ends.

#include "broker/core/call_handlers.h"
#include "broker/core/deadlocks.h"

namespace bulkhead::core {

class CallQueue {
 public:
  CallQueue(const AtomicStep::Parts& parts, Clients& clients, std::string session);

  void Apply(Incoming&& incoming);
  // Tries the calls that wait for a signal, in turn, for as long as that can help.
  void Wake(const Signal& signal);
  // Tries every waiting call, after a change that may bear on any of them.
  void WakeAll();
  void ExpireDue();
  void RefuseAll(const Error& error);

  Deadlocks& deadlocks() { return deadlocks_; }
  const Deadlocks& deadlocks() const { return deadlocks_; }
  // Breaks a deadlock that a forward, an approval or a replica's exit has closed, and no new call.
  void BreakLateDeadlocks();

  Stalls& stalls() { return stalls_; }
  const Stalls& stalls() const { return stalls_; }
  void SendNotices();

  void EndClient(const ClientId& client);
  // Ends the life's clients. Its held messages are left for the roster, which knows how it ended.
  void EndLife(LifeId life);
  // After a restart: a client without a name was only its connection, which has closed.
  void EndUnnamedClients();
  void EndAbsentClients(const std::string& why);  // Their messages lose no attempt.

  // Why the operator's messages are refused, if they are.
  void set_stopped(std::optional<Error> why) { stopped_ = std::move(why); }

  // Whether the answers so far are so large that they should be sent before more are made.
  bool is_backed_up() const;
  std::vector<Outgoing> TakeOutgoing();

 private:
  Result<void> Admit(Call& call, const Incoming& incoming);
  void Retry(uint64_t turn, bool expired);
  void Park(Call&& call, std::vector<Signal> awaited);
  void Break(const Deadlock& deadlock);
  void Conclude(Call& call, TryResult result);
  void Answer(const Call& call, TryResult result);
  std::optional<wire::Failure> CheckRoomToWait(const Call& call) const;
  std::vector<MessageRecord> Dismiss(const ClientId& client);

  AtomicStep::Parts parts_;
  Waits& waits_;
  Clients& clients_;
  Locks locks_;
  Stalls stalls_;
  CallHandlers handlers_;
  Deadlocks deadlocks_;
  std::optional<Error> stopped_;
  uint64_t turns_ = 0;
  std::vector<Outgoing> outgoing_;
  size_t outgoing_bytes_ = 0;
};

}  // namespace bulkhead::core
