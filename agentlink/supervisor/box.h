#pragma once

// What only a remote box has: the moving of a volume into it and back, and the two hidden commands
// that a provider runs there. `agentlink box` starts the supervisor, and `agentlink attach` joins a
// stream to it. Call those two before anything starts a thread.

#include <string>
#include <vector>

#include "agentlink/supervisor/broker_streams.h"
#include "agentlink/supervisor/callers.h"
#include "base/path.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// What the folder RUN holds.
struct RunFolder {
  fs::path link_socket() const { return path / "link.sock"; }
  fs::path agent_socket() const { return path / "agent.sock"; }
  fs::path lock() const { return path / "lock"; }
  // The files that the broker sends, apart from the volume.
  fs::path kit() const { return path / "kit"; }

  fs::path path;
};

// What the supervisor of a remote box has, and a local one has not.
struct RemoteBoxParts {
  RunFolder run;
  BrokerStreams streams;
  Callers callers;
};

// Starts a process that does the box's half of a Transfer, and returns a socket to it.
Result<Fd> StartTransfer(const Transfer& transfer, const RunFolder& run);

// `agentlink box RUN --lifetime SECONDS` and `agentlink attach RUN`, given the words that follow.
int BoxMain(const std::vector<std::string>& words);
int AttachMain(const std::vector<std::string>& words);

}  // namespace bulkhead::supervisor
