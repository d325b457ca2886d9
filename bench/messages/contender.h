#pragma once

// The systems that the message benchmarks compare: Bulkhead's clients, and peers such as Redis and
// NATS.

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/cli/child.h"
#include "base/fd.h"
#include "bench/messages/timed_loops.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {

// Runs a peer's server or client, and talks to it in lines on its stdin and stdout. The process is
// killed when this object is destroyed, or when the benchmark ends.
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

// A client that takes orders: an agent in a sandbox, or a process of a peer's.
class BenchClient {
 public:
  virtual ~BenchClient() = default;

  virtual Result<void> Give(const ClientOrder& order) = 0;
  virtual Result<ClientResult> Collect(Duration timeout) = 0;
};

std::unique_ptr<BenchClient> AgentClient(TestBroker& test_broker, std::string agent);
std::unique_ptr<BenchClient> ProcessClient(std::unique_ptr<PeerProcess> process);

// Shares out a server's CPU time, on all its threads. What it does in the background between
// turns goes to the next turn, so none is left out.
class CpuMeter {
 public:
  explicit CpuMeter(pid_t pid) : pid_(pid) {}

  Result<int64_t> NanosecondsSinceLastRead();

 private:
  pid_t pid_;
  int64_t read_ = 0;
};

// What a report says about a contender.
struct ContenderInfo {
  std::string name;
  bool peer = false;  // It is not Bulkhead.
  std::string keeps;  // What a message outlasts: nothing, process or disk.
  std::string about;  // Its version and set-up.

  BH_FIELDS(name, peer, keeps, about)
};

// One way to get messages from some processes to others, through one in the middle.
struct Contender {
  ContenderInfo info;
  std::shared_ptr<CpuMeter> middle;
  // Its servers, and an echo, which takes no orders.
  std::vector<std::unique_ptr<PeerProcess>> servers;
  std::vector<std::unique_ptr<BenchClient>> senders;  // Its senders, or one asker.
  std::vector<std::unique_ptr<BenchClient>> workers;
};

struct Absent {
  std::string name;
  std::string reason;

  BH_FIELDS(name, reason)
};

// Says what each row is and who is absent, to go under a table.
std::string Legend(const std::vector<ContenderInfo>& infos, const std::vector<Absent>& absent,
                   std::string_view durability);

}  // namespace bulkhead::bench
