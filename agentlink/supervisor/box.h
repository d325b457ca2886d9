#pragma once

// What a provider runs in a remote box. Call these before anything starts a thread.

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
  std::filesystem::path kit() const { return path / "kit"; }  // What the broker brings along.

  std::filesystem::path path;
};

// What the supervisor of a remote box has, and a local one has not.
struct BoxSide {
  RunFolder run;
  BrokerStreams attachments;
  Callers callers;
};

// `agentlink box RUN --lifetime SECONDS` and `agentlink attach RUN`, given the words that follow.
int BoxMain(const std::vector<std::string>& words);
int AttachMain(const std::vector<std::string>& words);

}  // namespace bulkhead::supervisor
