#include <algorithm>
#include <csignal>
#include <random>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/audit.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

// Each sender has one stream straight to the auditor, and one through the workers.
constexpr int kSenders = 3;
constexpr std::string_view kChaosTopology = R"(
agents:
  sender: {run: [./bulkhead-bench, agent, sender], replicas: 3}
  worker: {run: [./bulkhead-bench, agent, worker], replicas: 4, restart: always}
  auditor: {run: [./bulkhead-bench, agent, auditor]}
queues: {jobs: {attempts: 100}}
links: [sender -> jobs -> worker -> auditor, sender -> auditor]
)";

struct SendOrder {
  std::string name;
  Duration duration{};

  BH_FIELDS(name, duration)
};

struct ChaosCounts {
  uint64_t sent = 0;
  std::map<std::string, uint64_t> acknowledged;  // By stream.

  BH_FIELDS(sent, acknowledged)
};

Result<ChaosCounts> SendForAWhile(agentlink::Client& client, const SendOrder& order) {
  ChaosCounts counts;
  const Clock::time_point end = Clock::now() + order.duration;
  for (uint64_t number = 0; Clock::now() < end; ++number) {
    for (const char* to : {"jobs", "auditor"}) {
      const StreamMessage parcel{order.name + " to " + to, number, {Payload(number)}, "straight"};
      ++counts.sent;
      if (const auto sent = client.Send({.to = to, .body = Pack(parcel)}); !sent) {
        cli::NoteError(sent.error());
        return counts;
      }
      ++counts.acknowledged[parcel.stream];
    }
  }
  return counts;
}

// Passes each job on in one atomic step, so however it dies, the job arrives exactly once.
Result<void> PlayWorker(agentlink::Client& client) {
  const std::string life = RandomHex(8);
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> jobs, client.Recv({.max = 4}));
    for (const wire::Message& job : jobs) {
      BH_ASSIGN(StreamMessage parcel, Unpack<StreamMessage>(job.body));
      parcel.route = job.attempt == 1 ? std::optional(life) : std::nullopt;
      BH_TRY(client.Step({.ack = {job.id}, .send = {{.to = "auditor", .body = Pack(parcel)}}}));
    }
  }
}

Result<void> PlayAuditor(agentlink::Client& client) {
  Audit audit;
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> messages, client.Recv({.max = 100}));
    std::vector<wire::MessageId> recorded;
    for (const wire::Message& message : messages) {
      if (message.request) {
        BH_ASSIGN(const ChaosCounts counts, Unpack<ChaosCounts>(message.body));
        BH_TRY(client.Respond({message.id, Pack(audit.Finish(counts.acknowledged))}));
      } else {
        BH_ASSIGN(const StreamMessage parcel, Unpack<StreamMessage>(message.body));
        audit.Record(parcel);
        recorded.push_back(message.id);
      }
    }
    if (!recorded.empty()) BH_TRY(client.Ack(std::move(recorded)));
  }
}

struct ChaosReport {
  std::string ToString() const {
    std::string text = Format("{} of kills under load, durability {}, seed {}\n\n",
                              FormatDuration(duration_ms), durability, seed);
    const auto row = [&](std::string_view name, uint64_t value) {
      text += Format("{:16}{:10}\n", name, value);
    };
    row("brokers killed", brokers_killed);
    row("workers killed", workers_killed);
    row("sent", sent);
    row("acknowledged", acknowledged);
    AuditResult::VisitFields(findings, row);
    return text;
  }

  std::string durability;
  Duration duration_ms{};
  uint64_t seed = 0;
  uint64_t brokers_killed = 0;
  uint64_t workers_killed = 0;
  uint64_t sent = 0;
  uint64_t acknowledged = 0;
  AuditResult findings;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, duration_ms, seed, brokers_killed, workers_killed, sent, acknowledged,
            findings, machine)
};

// Kills a worker, unless only one is left. Returns whether it did.
Result<bool> KillAWorker(TestBroker& test_broker, uint64_t dice) {
  BH_ASSIGN(const control::SessionInfo session, test_broker.Session());
  std::vector<pid_t> pids;
  for (const control::AgentInfo& agent : session.agents) {
    const bool running = agent.state == control::AgentState::kRunning && agent.pid;
    if (running && agent.name.starts_with("worker.")) pids.push_back(*agent.pid);
  }
  return pids.size() > 1 && kill(pids[dice % pids.size()], SIGKILL) == 0;
}

// Kills a worker and the broker at once, then the broker alone, then a worker alone, and so on.
Result<void> KillRepeatedly(TestBroker& test_broker, ChaosReport& report) {
  std::mt19937_64 random(report.seed);
  const Clock::time_point end = Clock::now() + report.duration_ms;
  for (uint64_t round = 0; Clock::now() < end; ++round) {
    BH_TRY(test_broker.Pause(Duration(50 + random() % 600)));
    if (round % 3 != 1) {
      BH_ASSIGN(const bool killed, KillAWorker(test_broker, random()));
      report.workers_killed += killed ? 1 : 0;
    }
    if (round % 3 != 2) {
      BH_TRY(test_broker.KillBroker());
      ++report.brokers_killed;
    }
  }
  return {};
}

bool IsDrained(const control::SessionInfo& session) {
  const auto empty = [](const auto& box) { return box.mail + box.held == 0; };
  return std::ranges::all_of(session.agents, empty) &&
         std::ranges::all_of(session.mailboxes, empty);
}

Result<void> RunWithKills(TestBroker& test_broker, ChaosReport& report) {
  BH_TRY(test_broker.Up(report.durability, kChaosTopology));
  std::vector<wire::MessageId> orders;
  for (int i = 0; i < kSenders; ++i) {
    const std::string name = Format("sender.{}", i);
    BH_ASSIGN(orders.emplace_back(), test_broker.Give(name, SendOrder{name, report.duration_ms}));
  }
  BH_TRY(KillRepeatedly(test_broker, report));

  ChaosCounts total;
  for (const wire::MessageId order : orders) {
    BH_ASSIGN(ChaosCounts counts, test_broker.Collect<ChaosCounts>(order));
    report.sent += counts.sent;
    for (const auto& stream : counts.acknowledged) report.acknowledged += stream.second;
    total.acknowledged.merge(counts.acknowledged);
  }
  // What is stuck counts as lost.
  const auto drained = test_broker.Until("the mailboxes to drain", IsDrained);
  if (!drained && drained.error().code != Code::kTimeout) return drained.error();
  BH_ASSIGN(report.findings, test_broker.GiveAndCollect<AuditResult>("auditor", total));
  return {};
}

Result<int> Chaos(const cli::Arguments& arguments) {
  ChaosReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(const std::optional<Duration> duration, arguments.FindDuration("--duration"));
  report.duration_ms = duration.value_or(std::chrono::seconds(60));
  if (report.duration_ms < std::chrono::seconds(1)) {
    return Error{Code::kInvalid, "--duration is at least 1s"};
  }
  BH_ASSIGN(const std::optional<uint64_t> seed, arguments.FindNumber("--seed"));
  report.seed = seed.value_or(std::random_device()());

  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_TRY(RunWithKills(*test_broker, report));
  BH_TRY(PrintReport(arguments, report));
  BH_ASSIGN(const std::string errors, test_broker->AgentErrors());
  if (!errors.empty()) return Fail(Code::kFailed, "calls failed:\n{}", errors);
  if (!report.findings.clean()) return Error{Code::kFailed, "a promise was broken"};
  return 0;
}

}  // namespace

std::vector<Role> ChaosRoles() {
  return {{"sender", PlayOrders<SendOrder, SendForAWhile>},
          {"worker", PlayWorker},
          {"auditor", PlayAuditor}};
}

cli::Command ChaosCommand() {
  using cli::Parameter;
  return {.name = "chaos",
          .summary = "Kills the broker and workers under load, and audits every message",
          .details = "Exits with 1 if any is lost, duplicated, reordered or corrupted.",
          .example = "bulkhead-bench chaos --duration 10m --durability disk",
          .parameters = {Parameter::Option("--duration", "D", "How long to go on (60s)"),
                         DurabilityParameter(),
                         Parameter::Option("--seed", "N", "Picks the times and victims of kills"),
                         JsonParameter()},
          .run = Chaos};
}

}  // namespace bulkhead::bench
