#include <algorithm>
#include <csignal>

#include "base/format.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kFailoverTopology = R"(
agents:
  holder: {run: [./bulkhead-bench, agent, holder], replicas: 3}
queues: [jobs]
links: [jobs -> holder]
)";

// A holder's word that it has a job.
struct Receipt {
  wire::MessageId job;
  uint32_t attempt = 0;
  int64_t at = 0;  // By Clock.
  std::string holder;

  BH_FIELDS(job, attempt, at, holder)
};

// Takes jobs, and never finishes one.
Result<void> PlayHolder(agentlink::Client& client) {
  BH_ASSIGN(const wire::Whoami::Answer self, client.Whoami());
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> jobs, client.Recv());
    const Receipt receipt{jobs.front().id, jobs.front().attempt,
                          Clock::now().time_since_epoch().count(), self.name};
    BH_TRY(client.Send({.to = "operator", .body = Pack(receipt)}));
  }
}

Result<Receipt> AwaitReceipt(TestBroker& test_broker, wire::MessageId job, uint32_t attempt) {
  BH_ASSIGN(const wire::Recv::Answer mail, test_broker.Call(wire::Recv{}));
  BH_TRY(test_broker.Call(wire::Ack{{mail.messages.front().id}}));
  BH_ASSIGN(Receipt receipt, Unpack<Receipt>(mail.messages.front().body));
  if (receipt.job == job && receipt.attempt == attempt) return receipt;
  return Fail(Code::kFailed, "{} has attempt {} of {}, not attempt {} of {}", receipt.holder,
              receipt.attempt, receipt.job.ToString(), attempt, job.ToString());
}

Result<control::SessionInfo> AwaitReceivers(TestBroker& test_broker, int64_t count) {
  return test_broker.Until(
      "the holders to wait for mail", [&](const control::SessionInfo& session) {
        return std::ranges::count(session.agents, true, &control::AgentInfo::receiving) == count;
      });
}

// From SIGKILL of a job's holder until another has the job. In a new session each time, so that
// no back-off of restarts plays a part.
Result<Clock::duration> FailOver(TestBroker& test_broker, const std::string& durability) {
  BH_TRY(test_broker.Up(durability, kFailoverTopology));
  BH_ASSIGN(const wire::Send::Answer job, test_broker.Call(wire::Send{.to = "jobs"}));
  BH_ASSIGN(const Receipt first, AwaitReceipt(test_broker, job.message, 1));
  BH_ASSIGN(const control::SessionInfo session, AwaitReceivers(test_broker, 3));
  const auto victim = std::ranges::find(session.agents, first.holder, &control::AgentInfo::name);
  if (victim == session.agents.end() || !victim->pid) {
    return Fail(Code::kFailed, "{} has no process", first.holder);
  }

  const Clock::time_point killed = Clock::now();
  if (kill(*victim->pid, SIGKILL) != 0) return FailErrno("cannot kill {}", first.holder);
  BH_ASSIGN(const Receipt second, AwaitReceipt(test_broker, job.message, 2));

  BH_TRY(AwaitReceivers(test_broker, 2));
  BH_ASSIGN(const wire::Recv::Answer more, test_broker.Call(wire::Recv{.timeout_ms = Duration(0)}));
  if (!more.messages.empty()) return Error{Code::kFailed, "two workers have the job"};
  return Clock::duration(second.at) - killed.time_since_epoch();
}

struct FailoverReport {
  std::string ToString() const {
    return Format(
        "{} kills of a job's holder, durability {}\n\n"
        "until another has the job: p50 {:.2f} ms, slowest {:.2f} ms\n",
        count, durability, p50_ms, max_ms);
  }

  std::string durability;
  uint64_t count = 0;
  double p50_ms = 0;
  double max_ms = 0;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, count, p50_ms, max_ms, machine)
};

Result<int> Failover(const cli::Arguments& arguments) {
  FailoverReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(report.count, NumberOf(arguments, "--count", 50, 1, 100'000));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  Latencies latencies;
  for (uint64_t i = 0; i < report.count; ++i) {
    BH_ASSIGN(const Clock::duration latency, FailOver(*test_broker, report.durability));
    latencies.Add(latency);
  }
  report.p50_ms = Rounded(latencies.Percentile(50) / 1000);
  report.max_ms = Rounded(latencies.Percentile(100) / 1000);
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> FailoverRoles() { return {{"holder", PlayHolder}}; }

cli::Command FailoverCommand() {
  return {.name = "failover",
          .summary = "Times how soon a killed worker's job reaches another",
          .details = "Checks that exactly one other gets it, with the same id and attempt 2.",
          .example = "bulkhead-bench failover --count 200",
          .parameters = {cli::Parameter::Option("--count", "N", "Kills (50)"),
                         DurabilityParameter(), JsonParameter()},
          .run = Failover};
}

}  // namespace bulkhead::bench
