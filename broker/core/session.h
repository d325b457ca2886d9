#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/process.h"
#include "broker/core/instance.h"
#include "protocol/control/replay_input.h"
#include "protocol/control/reports.h"
#include "protocol/wire/calls.h"
#include "storage/view.h"
#include "topologies/model.h"

namespace bulkhead::core {

enum class ConnectionId : uint64_t {};

inline constexpr LifeId kOperatorLife{0};

// A call as it came off a connection.
struct Incoming {
  ConnectionId connection{};
  LifeId life{};      // Whose socket it was.
  ProcessId process;  // At the other end, if that is known.
  uint64_t id = 0;
  std::optional<std::string_view> client;
  std::optional<uint64_t> done;
  bool quiet = false;
  wire::Command command;
  size_t size = 0;  // Of its frame.
};

struct Outgoing {
  ConnectionId connection{};
  // Empty for a quiet call that succeeded: later frames must still not overtake its sync.
  std::string frame;
  // It may leave only once the batch, and every earlier one, is on disk.
  bool after_sync = false;
};

// What has been decided since the last time. Store `batch` first, and before anything else is asked
// of the session.
struct Effects {
  storage::Batch batch;
  std::vector<Outgoing> outgoing;
  std::vector<LifeOrder> orders;
};

struct GrantedArtifact {
  uint64_t size = 0;
  wire::ArtifactKind kind = wire::ArtifactKind::kFile;
  uint64_t cost = 0;  // Toward limits.artifacts.

  BH_FIELDS(size, kind, cost)
};

// The acknowledged mail for agents and queues that nobody has dealt with.
struct UnsavedMail {
  uint64_t unsettled = 0;
  uint64_t dead = 0;  // Dead letters, but for requests, whose askers were told.
};

struct EventPage {
  std::vector<wire::Body> events;
  uint64_t cursor = 0;
  bool trimmed = false;
  bool more = false;
};

// The core of one session. It decides, and does no I/O of its own: it reads the store through a
// view, and everything else comes out of TakeEffects.
//
// When the store cannot be read, that and every later call fails (those without a result, at
// TakeEffects). After that, or when a batch could not be stored, throw the session away and load it
// again.
class Session {
 public:
  struct Options {
    uint64_t number = 0;  // Of its ledger.
    std::string name;
    std::shared_ptr<const topologies::Topology> topology;
    uint32_t epoch = 0;  // Higher than at any earlier load of this session.
    Limits limits;
    Duration idle_replica{};
    uint64_t checkpoint_changes = 16384;
    size_t front_size = 2048;  // With this many tickets in memory, more go to the backlogs.
    // For a rehearsal: the one instance that runs, when TakeCue says so. All that it sends is held.
    std::optional<std::string> soloist;
    // What deadlines follow, so that the `now` of each call only dates events. Without it, `now`
    // does both.
    std::function<Instant()> clock;
    // After a logout or a reboot it starts again by itself. Otherwise it stops, as at `down`.
    bool resumes = false;
  };

  // A session that has stored nothing is stopped, and has never run.
  static Result<std::unique_ptr<Session>> Load(const storage::View& view, Options options,
                                               Instant now);
  ~Session();

  void Apply(Incoming call, Instant now);
  void ConnectionClosed(ConnectionId connection, Instant now);

  // Call only once the sandbox is dead and all that it sent has been applied.
  void LifeEnded(LifeId life, LifeOutcome ending, Instant now);
  // The processes whose clients held something when the last broker ended, and have not come back.
  std::vector<ProcessId> AbsentProcesses() const;
  void ProcessEnded(const ProcessId& process, Instant now);

  // Right after loading, for a life whose sandbox went while no broker ran: what it held comes back
  // before any deadline can pass. LifeEnded must still follow.
  void NoteVanished(LifeId life, Instant now);
  // Takes back a message whose work failed for want of `lacking`, at no cost of an attempt.
  void ReturnForShortage(LifeId life, MessageId id, const std::string& lacking, Instant now);
  // Whether a client on the connection holds a message.
  bool IsHolding(ConnectionId connection) const;
  // For a closed connection whose ConnectionClosed is put off.
  void DropWaitingCalls(ConnectionId connection);
  // Whether the life's end could cost an attempt or make a dead letter.
  bool HasMailAtStake(LifeId life) const;

  // Gives an instance, or all of an agent's, a new life. With `fresh`, on an empty volume.
  Result<void> Restart(const std::string& agent, bool fresh, Instant now);
  // A life in which a command runs is not stopped for being unneeded.
  void NoteEntered(LifeId life, bool entered, Instant now);
  // Starts a replica of a range that has no life for now, as entered. Does nothing to any other.
  void StartForCommand(std::string_view name, Instant now);

  // A stopped session takes messages again, and its agents get new lives from Start on.
  void Open(bool end_when_idle, Instant now);
  void Start(Instant now);
  // Its state is kStopped once every life has ended.
  void Stop(std::string why, std::optional<bool> ok, Instant now);
  // Fails every call that waits, before the session is removed.
  void RefuseWaiting(const Error& error, Instant now);
  // The lives of the `changed` agents start again.
  void Reconfigure(std::shared_ptr<const topologies::Topology> topology,
                   const std::set<std::string>& changed, std::string summary, Instant now);

  // For one whose ledger is a copy: it stops, and takes back all that the original's lives and
  // clients held, at no cost of an attempt.
  void Detach(const std::string& why, Instant now);
  // Gives the id of the cue's mail.
  Result<std::optional<MessageId>> TakeCue(ReplayInput cue, Instant now);

  // Of an instance, those of an agent, or all. A paused one gets no deliveries and no new life.
  Result<void> SetPaused(const std::optional<std::string>& agent, bool paused, Instant now);
  // Pauses a life's instance, and records that it was filling the host's disk.
  void PauseForDisk(LifeId life, Instant now);
  // Whether the life holds a message, and so is at work however quiet it is.
  bool IsAtWork(LifeId life) const;
  // Whether the life waits in a call, as for mail or a reply.
  bool IsWaiting(LifeId life) const;
  // How many its instance has sent and received, or could receive now.
  uint64_t MessagesOf(LifeId life) const;
  // A life that was frozen for being idle is ordered thawed when it has an answer or mail.
  void NoteFrozen(LifeId life, bool frozen);
  // Adds an event of the shell's to the journal. It starts with the keys of EventHeader.
  void Record(std::string_view event);

  void Tick(Instant now);
  std::optional<Instant> NextDeadline() const;  // By Options::clock.

  Result<Effects> TakeEffects();
  // Whether so much waits to be sent that the effects should be taken before the next call.
  bool IsBackedUp() const;

  SessionState state() const;
  bool is_held() const;  // Between Open and Start.
  SessionInfo Describe() const;
  std::vector<InstanceRef> Lives() const;
  std::vector<std::string> Instances() const;
  std::set<std::string> Volumes() const;  // Those still needed.
  Result<InstanceRef> PlaceOfInstance(std::string_view name) const;
  Result<InstanceRef> PlaceOfMessage(MessageId id) const;

  const std::map<std::string, KeptVolume>& kept_volumes() const;
  // Answers the order kCheckVolume.
  void VolumeChecked(const std::string& volume, bool has_unsaved_work, Instant now);
  // For a kept volume that the operator removes.
  void ForgetVolume(const std::string& volume, Instant now);
  Result<UnsavedMail> CountUnsavedMail() const;
  // When the journal's last event happened. Nothing if it has none.
  Result<std::optional<Instant>> LastEventAt() const;

  Result<EventPage> ReadEvents(std::optional<uint64_t> after, bool lives_only) const;
  Result<std::vector<DeadLetter>> DeadLetters(std::optional<MessageId> after) const;
  Result<void> RetryDeadLetter(MessageId id, Instant now);
  Result<void> DropDeadLetter(MessageId id, Instant now);

  Result<std::vector<PendingMessage>> PendingMessages(std::optional<MessageId> after) const;
  Result<void> Approve(MessageId id, Instant now);
  Result<void> Reject(MessageId id, const std::string& reason, Instant now);

  // Replaces those limits of the agent, or of the session, that `limits` has.
  Result<void> SetBudget(const std::optional<std::string>& agent, const BudgetLimits& limits,
                         Instant now);
  // The session's, and then those of the agents that have limits.
  std::vector<BudgetInfo> DescribeBudgets() const;
  bool HasBudget() const;
  // `total` is all that the life has used so far.
  void ChargeCpu(LifeId life, Duration total, Instant now);
  void ChargeTokens(std::string_view instance, uint64_t tokens, Instant now);
  // Fails while its agent's budget or the session's is spent.
  Result<void> MayCallModel(std::string_view instance) const;

  std::optional<GrantedArtifact> FindGranted(LifeId life, std::string_view ref) const;
  Result<void> AddArtifact(LifeId life, std::string_view ref, const GrantedArtifact& artifact);
  uint64_t ArtifactRoom() const;
  Result<std::vector<std::string>> ArtifactRefs() const;
  Result<std::map<std::string, GrantedArtifact>> Artifacts() const;

 private:
  struct State;

  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace bulkhead::core
