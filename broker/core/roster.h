#pragma once

// The instances of every agent, and what becomes of them and their mail as lives start and end.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "broker/core/grants.h"
#include "broker/core/instance.h"
#include "broker/core/kept_volumes.h"
#include "broker/core/message_flow.h"

namespace bulkhead::core {

// Why nobody will read a mailbox.
struct MailboxClosure {
  AttemptResult finding;
  bool requests_only = false;  // A queue keeps its other messages for a reader that may be added.
  bool undeclared = false;     // The topology lacks what it needs, so a restart would not help.
};

class Roster {
 public:
  // Shorter first, so that coder.2 comes before coder.10.
  struct NameOrder {
    using is_transparent = void;
    bool operator()(std::string_view a, std::string_view b) const {
      return std::pair(a.size(), a) < std::pair(b.size(), b);
    }
  };
  using Crew = std::map<std::string, Instance, NameOrder>;

  Roster(Context& context, MessageFlow& flow, Grants& grants);

  std::map<std::string, Crew, std::less<>>& crews() { return crews_; }
  const std::map<std::string, Crew, std::less<>>& crews() const { return crews_; }
  const std::map<LifeId, Instance*>& living() const { return living_; }
  Instance* Find(std::string_view name);
  const Instance* Find(std::string_view name) const;
  Instance* FindLiving(LifeId life);

  // Follows a new topology. The lives of `changed` agents start again.
  void Conform(const std::set<std::string>& changed);
  // Gives another life to the instances that have exited.
  void Revive();

  void Start(Instance& instance, std::optional<std::string> base = {});
  void Stop(Instance& instance, StopReason reason);
  void EndBackoff(Instance& instance);
  // Gives the instance a new life, whatever became of the last; with `fresh`, on an empty volume.
  void Restart(Instance& instance, bool fresh);
  void SetPaused(Instance& instance, bool paused, bool by_budget = false);
  // These two thaw lives that were frozen for being idle.
  void Wake(Instance& instance);
  void WakeReaders(std::string_view mailbox);
  void Create(const std::string& name, const std::string& creator);
  void Remove(Instance& instance);
  void LifeEnded(Instance& instance, LifeOutcome ending);

  void SkipLifeNumbers(LifeId last);

  void Save(const Instance& instance);
  void NoteDelivery(Instance& instance, const wire::Message& message);
  void NoteReleases();
  // Takes back a message whose holder has ended, with its life or (without `ending`) alone.
  void Forfeit(const MessageRecord& record, const LifeOutcome* ending = nullptr);

  // The mailboxes that an instance, or the operator, reads. Its own is the first.
  std::vector<std::string> MailboxesOf(std::string_view reader) const;
  std::vector<std::string> SharedMailboxesOf(const topologies::Agent& agent) const;
  // The mailboxes that get a copy of a topic's message.
  std::vector<std::string> Subscribers(const PolicyNode& topic) const;
  std::optional<MailboxClosure> ClosureOf(std::string_view mailbox) const;
  // Why nobody will read one message, which may ask for a template that is no longer on offer.
  std::optional<MailboxClosure> ClosureFor(std::string_view mailbox, MessageKind kind,
                                           const std::optional<std::string>& base) const;
  // An instance of the agent if all have exited for good; one that failed, if any did.
  const Instance* Departed(std::string_view agent) const;
  size_t CountNamed(std::string_view agent) const;
  // Whether a logout or a reboot has ended some lives, and no other goes on.
  bool IsInterrupted() const;

  // How many messages were sent by instances that no longer exist.
  uint64_t sent_by_erased() const { return sent_by_erased_.value(); }

  KeptVolumes& kept_volumes() { return kept_volumes_; }
  const KeptVolumes& kept_volumes() const { return kept_volumes_; }
  void VolumeChecked(const std::string& volume, bool has_unsaved_work);

  // The agents that something has happened to since the last call.
  std::set<std::string> TakeChanged() { return std::exchange(changed_, {}); }
  void MarkChanged(std::string_view agent) { changed_.emplace(agent); }
  std::vector<LifeOrder> TakeOrders() { return std::exchange(orders_, {}); }

 private:
  void Command(LifeOrder::Kind kind, const Instance& instance) {
    orders_.push_back({kind, PlaceOf(instance)});
  }
  void Erase(Instance& instance);
  void BoundBackoff(Instance& instance) const;
  static void ForgetFailures(Instance& instance);
  // Marks the life as stopped by the host, if its ending is the host's fault.
  static void BlameHost(Instance& instance, LifeOutcome& ending);
  void BackOffForHost(Instance& instance, StopReason reason);
  void EmptyVolume(const Instance& instance);
  void DecideNextLife(Instance& instance, const topologies::Agent& agent);
  void SettleVolume(const Instance& instance, const topologies::Agent* agent, bool failed);
  void AnnounceClosures(std::string_view instance);

  Context& context_;
  MessageFlow& flow_;
  Grants& grants_;
  Counter lives_;
  Counter sent_by_erased_;
  std::map<std::string, Crew, std::less<>> crews_;  // By agent.
  std::map<LifeId, Instance*> living_;
  KeptVolumes kept_volumes_;
  std::set<std::string> changed_;
  std::vector<LifeOrder> orders_;
};

}  // namespace bulkhead::core
