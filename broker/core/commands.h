#pragma once

// What the operator and the shell can have a session's core do. A command is a struct for which a
// Handle is declared, and Session::Execute calls that. life_commands.h has those about lives.

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/process.h"
#include "broker/core/effects.h"
#include "broker/core/session_view.h"
#include "protocol/control/calls.h"
#include "protocol/control/core_calls.h"
#include "protocol/control/snapshot_calls.h"
#include "topologies/model.h"

namespace bulkhead::core {

// The operator's calls that a core answers by itself. operator_calls.cc has a handler for each.
Result<std::any> AnswerCoreCall(SessionParts& parts, const control::CoreCall& call);

template <class Op>
requires std::is_constructible_v<control::CoreCall, std::in_place_type_t<Op>, Op>
auto Handle(SessionParts& parts, const Op& op) -> Result<typename Op::Answer> {
  BH_ASSIGN(std::any answer, AnswerCoreCall(parts, op));
  return std::any_cast<typename Op::Answer>(std::move(answer));
}

// The operator's calls after which the shell has more to do. A paused instance gets no deliveries
// and no new life.
Result<void> Handle(SessionParts& parts, const control::Pause& pause);
Result<void> Handle(SessionParts& parts, const control::Resume& resume);
Result<snapshots::Cue::Answer> Handle(SessionParts& parts, const snapshots::Cue& cue);

// A stopped session takes messages again. Its agents get new lives from StartSession on.
struct OpenSession {
  bool end_when_idle = false;
};
void Handle(SessionParts& parts, const OpenSession& open);

struct StartSession {};
void Handle(SessionParts& parts, const StartSession& start);

// The session's state is kStopped once every life has ended.
struct StopSession {
  std::string why;
  std::optional<bool> ok;
};
void Handle(SessionParts& parts, const StopSession& stop);

struct Reconfigure {
  std::shared_ptr<const topologies::Topology> topology;
  std::set<std::string> changed;  // The agents whose lives start again.
  std::string summary;            // For the journal.
};
void Handle(SessionParts& parts, const Reconfigure& reconfigure);

// Stops a session whose ledger is a copy of another's. All that the original's lives and clients
// held comes back, at no cost of an attempt.
struct DetachCopy {
  std::string why;
};
void Handle(SessionParts& parts, const DetachCopy& detach);

// Fails every call that waits, before the session is removed.
struct RefuseWaitingCalls {
  Error error;
};
void Handle(SessionParts& parts, const RefuseWaitingCalls& refuse);

// Does what is due by now. Session::NextDeadline says when that is next needed.
struct Tick {};
void Handle(SessionParts& parts, const Tick& tick);

// Adds an event of the shell's to the journal.
struct RecordEvent {
  std::string event;  // Encoded, and starting with the keys of EventHeader.
};
void Handle(SessionParts& parts, const RecordEvent& record);

// Ends the clients on a connection, so that their messages and locks go to others.
struct CloseConnection {
  ConnectionId connection{};
};
void Handle(SessionParts& parts, const CloseConnection& close);

// For a closed connection whose CloseConnection is put off: its clients get no more mail.
struct DropWaitingCalls {
  ConnectionId connection{};
};
void Handle(SessionParts& parts, const DropWaitingCalls& drop);

// Ends the clients of one of SessionView::AbsentProcesses, which has exited.
struct EndProcess {
  ProcessId process;
};
void Handle(SessionParts& parts, const EndProcess& end);

struct ChargeCpu {
  LifeId life{};
  Duration total{};  // All that the life has used so far.
};
void Handle(SessionParts& parts, const ChargeCpu& charge);

struct ChargeTokens {
  std::string instance;
  uint64_t tokens = 0;
};
void Handle(SessionParts& parts, const ChargeTokens& charge);

// Grants a life, or the operator, an artifact that it has uploaded.
struct AddArtifact {
  LifeId life{};
  std::string ref;
  GrantedArtifact artifact;
};
Result<void> Handle(SessionParts& parts, const AddArtifact& add);

}  // namespace bulkhead::core
