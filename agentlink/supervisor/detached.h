#pragma once

#include <list>
#include <string>

#include "agentlink/supervisor/backlog.h"
#include "agentlink/supervisor/command_processes.h"

namespace bulkhead::supervisor {

// The commands that belong to the life, and not to a channel. Their output joins the agent's.
class Detached {
 public:
  explicit Detached(OutputBacklog& backlog) : backlog_(backlog) {}

  void Add(CommandProcesses family, const OpenExec& open);
  // As for CommandProcesses.
  void Reaped(pid_t pid, int exit_code);

  void Want(Poller& poller) const;
  void KeepDeadlines();
  // Takes a piece of each one's output. False if there was none.
  bool TakeOutput();

  uint32_t count() const { return static_cast<uint32_t>(entries_.size()); }

 private:
  struct Entry {
    CommandProcesses family;
    std::string if_late;  // For the log.
  };

  OutputBacklog& backlog_;
  std::list<Entry> entries_;  // Until they have exited, and nothing holds their pipes.
};

}  // namespace bulkhead::supervisor
