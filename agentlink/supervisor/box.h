#pragma once

// The two hidden commands that a provider runs in a remote box: `agentlink box`, which starts the
// supervisor, and `agentlink attach`, which joins a stream to it. Call them before anything starts
// a thread.

#include <filesystem>
#include <string>
#include <vector>

#include "agentlink/supervisor/broker_streams.h"
#include "agentlink/supervisor/callers.h"

namespace bulkhead::supervisor {

// What the folder RUN holds.
struct RunFolder {
  std::filesystem::path link_socket() const { return path / "link.sock"; }
  std::filesystem::path agent_socket() const { return path / "agent.sock"; }
  std::filesystem::path lock() const { return path / "lock"; }
  // The files that the broker sends, apart from the volume.
  std::filesystem::path kit() const { return path / "kit"; }

  std::filesystem::path path;
};

// What the supervisor of a remote box has, and a local one has not.
struct RemoteBoxParts {
  RunFolder run;
  BrokerStreams streams;
  Callers callers;
};

// `agentlink box RUN --lifetime SECONDS` and `agentlink attach RUN`, given the words that follow.
int BoxMain(const std::vector<std::string>& words);
int AttachMain(const std::vector<std::string>& words);

}  // namespace bulkhead::supervisor
