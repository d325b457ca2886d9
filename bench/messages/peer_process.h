#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {

// A peer's server or client, which is talked to in lines on its stdin and stdout. It is killed
// when this is destroyed, or this process ends.
class PeerProcess {
 public:
  // The first word is a path.
  static Result<std::unique_ptr<PeerProcess>> Start(TestBroker& rig,
                                                    std::vector<std::string> words);
  ~PeerProcess();

  pid_t pid() const { return pid_; }

  Result<void> WriteLine(const std::string& line);
  // If it ends first, the error has what it printed on stderr.
  Result<std::string> ReadLine(Duration patience = kPatience);
  // Returns once `ready`, and fails if it ends first.
  Result<void> Await(const std::function<bool()>& ready);

 private:
  PeerProcess(TestBroker& rig, std::string name) : rig_(rig), name_(std::move(name)) {}

  Result<void> ReadSome(Duration within);

  TestBroker& rig_;
  const std::string name_;
  pid_t pid_ = -1;
  Fd socket_;  // Its stdin and stdout.
  Fd errors_;
  std::string unread_;
};

}  // namespace bulkhead::bench
