#include "bench/messages/contender.h"

#include <ctime>

#include "base/format.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {
namespace {

class SandboxedClient final : public BenchClient {
 public:
  SandboxedClient(TestBroker& test_broker, std::string agent)
      : test_broker_(test_broker), agent_(std::move(agent)) {}

  Result<void> Give(const ClientOrder& order) override {
    BH_ASSIGN(order_, test_broker_.Give(agent_, order));
    return {};
  }
  Result<ClientResult> Collect(Duration timeout) override {
    return test_broker_.Collect<ClientResult>(order_, timeout);
  }

 private:
  TestBroker& test_broker_;
  const std::string agent_;
  wire::MessageId order_;
};

// Orders and outcomes are lines of JSON.
class PipedClient final : public BenchClient {
 public:
  explicit PipedClient(std::unique_ptr<PeerProcess> process) : process_(std::move(process)) {}

  Result<void> Give(const ClientOrder& order) override {
    return process_->WriteLine(cli::ToJson(order));
  }
  Result<ClientResult> Collect(Duration timeout) override {
    BH_ASSIGN(const std::string line, process_->ReadLine(timeout));
    BH_ASSIGN(const std::string packed, cli::JsonToPacked(line));
    return wire::Decode<ClientResult>(packed);
  }

 private:
  const std::unique_ptr<PeerProcess> process_;
};

}  // namespace

std::unique_ptr<BenchClient> AgentClient(TestBroker& test_broker, std::string agent) {
  return std::make_unique<SandboxedClient>(test_broker, std::move(agent));
}

std::unique_ptr<BenchClient> ProcessClient(std::unique_ptr<PeerProcess> process) {
  return std::make_unique<PipedClient>(std::move(process));
}

Result<int64_t> CpuMeter::NanosecondsSinceLastRead() {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    return Fail(Code::kFailed, "cannot read the CPU time of process {}", pid_);
  }
  const int64_t now = time.tv_sec * 1'000'000'000 + time.tv_nsec;
  return now - std::exchange(read_, now);
}

std::string Legend(const std::vector<ContenderInfo>& infos, const std::vector<Absent>& absent,
                   std::string_view durability) {
  std::string text = "\n";
  for (const ContenderInfo& info : infos) {
    const bool weaker = info.keeps != durability && info.keeps != "nothing";
    text += Format("{:11}{}{}\n", info.name, info.about,
                   weaker ? Format("; it CANNOT MATCH durability {}", durability) : "");
  }
  for (const Absent& one : absent) text += Format("{:11}not run: {}\n", one.name, one.reason);
  return text;
}

}  // namespace bulkhead::bench
