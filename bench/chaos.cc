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

struct Shift {
  std::string name;
  Duration duration{};

  BH_FIELDS(name, duration)
};

struct ChaosCounts {
  uint64_t sent = 0;
  std::map<std::string, uint64_t> acknowledged;  // By stream.

  BH_FIELDS(sent, acknowledged)
};

Result<ChaosCounts> SendForAShift(agentlink::Client& client, const Shift& shift) {
  ChaosCounts tally;
  const Clock::time_point end = Clock::now() + shift.duration;
  for (uint64_t number = 0; Clock::now() < end; ++number) {
    for (const char* to : {"jobs", "auditor"}) {
      const Parcel parcel{shift.name + " to " + to, number, {Payload(number)}, "straight"};
      ++tally.sent;
      if (const auto sent = client.Send({.to = to, .body = Pack(parcel)}); !sent) {
        cli::NoteError(sent.error());
        return tally;
      }
      ++tally.acknowledged[parcel.stream];
    }
  }
  return tally;
}

Result<void> PlaySender(agentlink::Client& client) {
  return TakeOrders<Shift>(client, SendForAShift);
}

// Passes each job on in one atomic step, so however it dies, the job arrives exactly once.
Result<void> PlayWorker(agentlink::Client& client) {
  const std::string life = RandomHex(8);
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> jobs, client.Recv({.max = 4}));
    for (const wire::Message& job : jobs) {
      BH_ASSIGN(Parcel parcel, Unpack<Parcel>(job.body));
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
        BH_ASSIGN(const ChaosCounts tally, Unpack<ChaosCounts>(message.body));
        BH_TRY(client.Respond({message.id, Pack(audit.Conclude(tally.acknowledged))}));
      } else {
        BH_ASSIGN(const Parcel parcel, Unpack<Parcel>(message.body));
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

// Spares the last one, and says whether it killed.
Result<bool> KillAWorker(TestBroker& rig, uint64_t dice) {
  BH_ASSIGN(const control::SessionInfo session, rig.Session());
  std::vector<pid_t> pids;
  for (const control::AgentInfo& agent : session.agents) {
    const bool running = agent.state == control::AgentState::kRunning && agent.pid;
    if (running && agent.name.starts_with("worker.")) pids.push_back(*agent.pid);
  }
  return pids.size() > 1 && kill(pids[dice % pids.size()], SIGKILL) == 0;
}

// Kills both at once, then the broker alone, then a worker alone, and so on.
Result<void> WreakHavoc(TestBroker& rig, ChaosReport& report) {
  std::mt19937_64 random(report.seed);
  const Clock::time_point end = Clock::now() + report.duration_ms;
  for (uint64_t round = 0; Clock::now() < end; ++round) {
    BH_TRY(rig.Pause(Duration(50 + random() % 600)));
    if (round % 3 != 1) {
      BH_ASSIGN(const bool killed, KillAWorker(rig, random()));
      report.workers_killed += killed ? 1 : 0;
    }
    if (round % 3 != 2) {
      BH_TRY(rig.KillBroker());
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

Result<void> RunUnderHavoc(TestBroker& rig, ChaosReport& report) {
  BH_TRY(rig.Up(report.durability, kChaosTopology));
  std::vector<wire::MessageId> shifts;
  for (int i = 0; i < kSenders; ++i) {
    const std::string name = Format("sender.{}", i);
    BH_ASSIGN(shifts.emplace_back(), rig.Give(name, Shift{name, report.duration_ms}));
  }
  BH_TRY(WreakHavoc(rig, report));

  ChaosCounts total;
  for (const wire::MessageId shift : shifts) {
    BH_ASSIGN(ChaosCounts tally, rig.Collect<ChaosCounts>(shift));
    report.sent += tally.sent;
    for (const auto& stream : tally.acknowledged) report.acknowledged += stream.second;
    total.acknowledged.merge(tally.acknowledged);
  }
  // What is stuck counts as lost.
  const auto drained = rig.Until("the mailboxes to drain", IsDrained);
  if (!drained && drained.error().code != Code::kTimeout) return drained.error();
  BH_ASSIGN(const wire::MessageId audit, rig.Give("auditor", total));
  BH_ASSIGN(report.findings, rig.Collect<AuditResult>(audit));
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

  BH_ASSIGN(const std::unique_ptr<TestBroker> rig, TestBroker::Start());
  BH_TRY(RunUnderHavoc(*rig, report));
  BH_TRY(PrintReport(arguments, report));
  BH_ASSIGN(const std::string complaints, rig->Complaints());
  if (!complaints.empty()) return Fail(Code::kFailed, "calls failed:\n{}", complaints);
  if (!report.findings.clean()) return Error{Code::kFailed, "a promise was broken"};
  return 0;
}

}  // namespace

std::vector<Role> ChaosRoles() {
  return {{"sender", PlaySender}, {"worker", PlayWorker}, {"auditor", PlayAuditor}};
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
