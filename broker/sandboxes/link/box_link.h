#pragma once

// The broker's side of the conversation with the supervisor in one box: the greeting, the agent's
// output, commands, connections and transfers of files. The supervisor is not trusted.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/box.h"
#include "broker/sandboxes/backend/environment.h"
#include "broker/sandboxes/link/exec_channel.h"
#include "broker/sandboxes/link/link_driver.h"
#include "broker/sandboxes/link/ports.h"

namespace bulkhead::sandbox {

class BoxLink {
 public:
  // Hears what bears on the life as a whole. It must not call Close from within these.
  class LinkListener {
   public:
    // Once. `has_started` says whether some broker has started the agent. Answer with a Greet.
    virtual void OnHello(bool has_started) = 0;
    virtual void OnRunning() = 0;
    virtual void OnAgentEnded(const Ending& ending) = 0;
    virtual void OnStreamEnded() = 0;
    // The supervisor has broken the protocol, and is no longer listened to.
    virtual void OnViolation(const std::string& why) = 0;

   protected:
    ~LinkListener() = default;
  };

  // The spec, the events and the listener outlive it.
  BoxLink(Loop& loop, const LifeSpec& spec, const BoxEvents& events, LinkListener& listener);
  ~BoxLink() { EndChannels("is no longer attached"); }

  // Call one of these once. A resumable link has no socket until its driver is given one.
  void Open(Fd socket);
  LinkDriver& OpenResumable();

  // Starts the agent of a new box. Until one of these two, whatever is sent waits.
  Result<void> GreetAndStart(const Layout& layout);
  // Has an adopted box go on with its output where the log has got to.
  void GreetAgain();
  bool is_greeted() const { return is_greeted_; }

  // As in Box.
  std::unique_ptr<SandboxCommand> Run(std::vector<std::string> argv, CommandOptions options);
  void Dial(uint16_t port, std::function<void(Result<Fd>)> done);
  void AwaitCaller(uint32_t caller);
  size_t visitors() const { return execs_.size() + ports_.dialed(); }
  size_t detached() const { return detached_; }

  // Returns a blocking socket that carries the files. No agent runs meanwhile, so nothing else is
  // listened to until EndTransfer, which hangs up on the socket.
  Result<Fd> BeginTransfer(supervisor::Transfer transfer);
  void EndTransfer();

  // Asks the supervisor to kill the agent, and to hand over the last output.
  void StopAgent();
  // Takes at once all that a supervisor sent before it died.
  void Drain();
  // From now on any frame is a violation.
  void StopListening() { is_listening_ = false; }
  // Cuts off every command and connection, and all later ones. `why` follows the agent's name.
  void EndChannels(const std::string& why);
  // Call EndChannels first.
  void Close() { driver_.reset(); }

 private:
  void Greet();
  void Send(supervisor::ToSupervisor frame);
  void NoteEnd(const std::optional<Error>& error);
  Result<void> Receive(const supervisor::ToBroker& frame);
  Result<void> Carry(const auto& frame);
  Result<void> On(const supervisor::Hello& hello);
  Result<void> On(const supervisor::AgentRunning& running);
  Result<void> On(const supervisor::AgentOutput& output);
  Result<void> On(const supervisor::AgentEnded& ended);
  Result<void> On(const supervisor::DetachedCount& count);
  Result<void> On(const supervisor::Departed& departed);
  Result<void> On(const supervisor::Exited& exited);
  Result<void> On(const supervisor::Calling& calling);
  Result<void> On(const auto& frame);
  Task<> ReportDeparture(uint32_t caller);

  Loop& loop_;
  const LifeSpec& spec_;
  const BoxEvents& events_;
  LinkListener& listener_;
  std::optional<LinkDriver> driver_;
  std::vector<supervisor::ToSupervisor> unsent_;  // Until the greeting.
  bool is_resumable_ = false;
  bool is_greeted_ = false;
  bool is_running_ = false;
  bool is_stopping_ = false;
  bool is_listening_ = true;
  uint64_t received_ = 0;  // Bytes of the agent's output.
  uint64_t kept_ = 0;      // How many of those the supervisor has been told that it may drop.

  uint64_t last_channel_ = 0;
  std::map<uint64_t, ExecChannel*> execs_;
  Ports ports_{loop_, spec_, events_};
  std::optional<uint64_t> transfer_channel_;
  std::optional<PortChannel> transfer_;  // It may close before the transfer is ended.
  std::optional<std::string> why_cut_off_;
  std::set<uint32_t> awaited_callers_;
  size_t detached_ = 0;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sandbox
