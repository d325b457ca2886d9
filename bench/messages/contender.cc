#include "bench/messages/contender.h"

#include <ctime>

#include "base/format.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {
namespace {

class SandboxedPlayer final : public Player {
 public:
  SandboxedPlayer(TestBroker& rig, std::string agent) : rig_(rig), agent_(std::move(agent)) {}

  Result<void> Give(const ClientOrder& order) override {
    BH_ASSIGN(order_, rig_.Give(agent_, order));
    return {};
  }
  Result<ClientResult> Collect(Duration patience) override {
    return rig_.Collect<ClientResult>(order_, patience);
  }

 private:
  TestBroker& rig_;
  const std::string agent_;
  wire::MessageId order_;
};

// Orders and outcomes are lines of JSON.
class PipedPlayer final : public Player {
 public:
  explicit PipedPlayer(std::unique_ptr<PeerProcess> process) : process_(std::move(process)) {}

  Result<void> Give(const ClientOrder& order) override {
    return process_->WriteLine(cli::ToJson(order));
  }
  Result<ClientResult> Collect(Duration patience) override {
    BH_ASSIGN(const std::string line, process_->ReadLine(patience));
    BH_ASSIGN(const std::string packed, cli::JsonToPacked(line));
    return wire::Decode<ClientResult>(packed);
  }

 private:
  const std::unique_ptr<PeerProcess> process_;
};

}  // namespace

std::unique_ptr<Player> AgentPlayer(TestBroker& rig, std::string agent) {
  return std::make_unique<SandboxedPlayer>(rig, std::move(agent));
}

std::unique_ptr<Player> ProcessPlayer(std::unique_ptr<PeerProcess> process) {
  return std::make_unique<PipedPlayer>(std::move(process));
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

std::string Legend(const std::vector<Entrant>& entrants, const std::vector<Absent>& absent,
                   std::string_view durability) {
  std::string text = "\n";
  for (const Entrant& entrant : entrants) {
    const bool weaker = entrant.keeps != durability && entrant.keeps != "nothing";
    text += Format("{:11}{}{}\n", entrant.name, entrant.about,
                   weaker ? Format("; it CANNOT MATCH durability {}", durability) : "");
  }
  for (const Absent& one : absent) text += Format("{:11}not run: {}\n", one.name, one.reason);
  return text;
}

}  // namespace bulkhead::bench
