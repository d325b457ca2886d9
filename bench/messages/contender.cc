#include "bench/messages/contender.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>

#include "base/format.h"
#include "base/path.h"
#include "base/units.h"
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

Result<std::unique_ptr<PeerProcess>> PeerProcess::Start(TestBroker& test_broker,
                                                        std::vector<std::string> words) {
  std::unique_ptr<PeerProcess> child(
      new PeerProcess(test_broker, fs::path(words.front()).filename()));
  BH_ASSIGN(SocketPair sockets, MakeSocketPair());
  child->socket_ = std::move(sockets.ours);
  child->errors_.Reset(memfd_create("stderr", MFD_CLOEXEC));
  const cli::Launch launch{
      .program = words.front(),
      .argv = words,
      .folder =
          test_broker.scratch(),  // A Unix socket there has a short name, however long $TMPDIR is.
      .standard = {sockets.theirs.get(), sockets.theirs.get(), child->errors_.get()},
      .own_session = true};  // Ctrl-C is for the harness, which ends the peer.
  BH_ASSIGN(child->process_, cli::ChildCommand::Start(launch));
  return child;
}

PeerProcess::~PeerProcess() {
  if (!process_) return;
  kill(pid(), SIGKILL);
  process_->Wait();
}

Result<void> PeerProcess::WriteLine(const std::string& line) {
  return WriteAll(socket_.get(), line + "\n");
}

Result<std::string> PeerProcess::ReadLine(Duration timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  while (unread_.find('\n') == std::string::npos) {
    if (Clock::now() > deadline) {
      return Fail(Code::kTimeout, "{} was silent for {}", name_, FormatDuration(timeout));
    }
    BH_TRY(ReadSome(std::chrono::seconds(1)));
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

Result<void> PeerProcess::Await(const std::function<bool()>& ready) {
  for (const auto deadline = Clock::now() + kHangTimeout; !ready();) {
    if (Clock::now() > deadline) return Fail(Code::kTimeout, "{} does not start", name_);
    BH_TRY(ReadSome(Duration(2)));
  }
  return {};
}

Result<void> PeerProcess::ReadSome(Duration within) {
  pollfd readable{socket_.get(), POLLIN, 0};
  const int ready = poll(&readable, 1, static_cast<int>(within.count()));
  BH_TRY(test_broker_.Pause(Duration(0)));
  if (ready <= 0) return {};
  std::array<char, 16 * kKiB> buffer;
  const ssize_t count = read(socket_.get(), buffer.data(), buffer.size());
  if (count > 0) {
    unread_.append(buffer.data(), count);
    return {};
  }
  lseek(errors_.get(), 0, SEEK_SET);
  BH_ASSIGN(std::string said, ReadAll(errors_.get(), kMiB));
  said = unread_ + said;
  while (said.ends_with('\n')) said.pop_back();
  return Fail(Code::kFailed, "{} ended: {}", name_, said.substr(said.rfind('\n') + 1));
}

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
