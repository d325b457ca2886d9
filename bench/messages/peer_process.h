#pragma once

// Runs a peer's server or client, and talks to it in lines on its stdin and stdout.

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <optional>
#include "agentlink/cli/child.h"
#include "base/fd.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {

// The process is killed when this object is destroyed, or when the benchmark ends.
class PeerProcess {
 public:
  // The first word is a path.
  static Result<std::unique_ptr<PeerProcess>> Start(TestBroker& test_broker,
                                                    std::vector<std::string> words);
  ~PeerProcess();

  pid_t pid() const { return process_->pid(); }

  Result<void> WriteLine(const std::string& line);
  // If it ends first, the error has what it printed on stderr.
  Result<std::string> ReadLine(Duration timeout = kHangTimeout);
  // Returns once `ready`, and fails if it ends first.
  Result<void> Await(const std::function<bool()>& ready);

 private:
  PeerProcess(TestBroker& test_broker, std::string name)
      : test_broker_(test_broker), name_(std::move(name)) {}

  Result<void> ReadSome(Duration within);

  TestBroker& test_broker_;
  const std::string name_;
  std::optional<cli::ChildCommand> process_;
  Fd socket_;  // Its stdin and stdout.
  Fd errors_;
  std::string unread_;
};

}  // namespace bulkhead::bench
