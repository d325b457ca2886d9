#include <algorithm>

#include "base/format.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/costs/baseline.h"
#include "bench/costs/sample_files.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

// Two of the sandboxes talk, and the rest are connected and wait for mail.
constexpr std::string_view kScaleTopology = R"(
agents:
  caller: {{run: [./bulkhead-bench, agent, caller]}}
  echo: {{run: [./bulkhead-bench, agent, echo]}}
  idle: {{run: [agentlink, recv], replicas: {}, files: []}}
links: [caller -> echo]
)";

constexpr uint64_t kFewestSandboxes = 10;
constexpr uint64_t kCallsInTurn = 250;

struct CallTime {
  double median_us = 0;

  BH_FIELDS(median_us)
};

Result<CallTime> CallEcho(agentlink::Client& client, const wire::Empty& /*order*/) {
  Latencies times;
  for (uint64_t number = 0; number < kCallsInTurn; ++number) {
    const wire::Ask ask{.to = "echo", .body = wire::Body::Binary(RandomBytes(number, 128))};
    const Clock::time_point start = Clock::now();
    BH_ASSIGN(const wire::Reply reply, client.Ask(ask));
    times.Add(Clock::now() - start);
    if (!reply.ok || reply.body != ask.body) return Error{Code::kFailed, "a reply is wrong"};
  }
  return CallTime{times.Percentile(50)};
}

// A broker of its own with one session, so that the sizes can take turns.
struct SizedSession {
  static Result<SizedSession> Create(uint64_t sandboxes, const std::string& durability) {
    SizedSession sized{.sandboxes = sandboxes};
    BH_ASSIGN(sized.test_broker, TestBroker::Start());
    BH_TRY(sized.test_broker->Up(durability, Format(kScaleTopology, sandboxes - 2),
                                 10 * kHangTimeout));
    BH_ASSIGN(const control::SessionInfo session,
              sized.test_broker->Until(
                  "all agents to wait for mail", [](const control::SessionInfo& now) {
                    return std::ranges::all_of(now.agents, &control::AgentInfo::receiving);
                  }));
    BH_ASSIGN(sized.broker, sized.test_broker->BrokerPid());
    for (const control::AgentInfo& agent : session.agents) {
      if (agent.pid) sized.supervisors.push_back(*agent.pid);
    }
    if (sized.supervisors.size() == sandboxes) return sized;
    return Fail(Code::kFailed, "{} of {} sandboxes live", sized.supervisors.size(), sandboxes);
  }

  // The broker's memory; and the CPU time and wake-ups of it and all the supervisors.
  Result<ProcessFootprint> Measure() const {
    BH_ASSIGN(ProcessFootprint all, ProcessFootprint::Of(broker));
    for (const pid_t supervisor : supervisors) {
      BH_ASSIGN(const ProcessFootprint one, ProcessFootprint::Of(supervisor));
      all.cpu_ns += one.cpu_ns;
      all.wake_ups += one.wake_ups;
    }
    return all;
  }

  Result<Clock::duration> TakeTurn() const {
    BH_ASSIGN(const CallTime time, test_broker->GiveAndCollect<CallTime>("caller", wire::Empty{}));
    return Clock::duration(static_cast<int64_t>(time.median_us * 1000));
  }

  uint64_t sandboxes = 0;
  std::unique_ptr<TestBroker> test_broker;
  pid_t broker = 0;
  std::vector<pid_t> supervisors;
};

struct ScaleRow {
  uint64_t sandboxes = 0;
  double p50_us = 0;
  double ratio = 0;  // Of its median to the first row's.
  double broker_mib = 0;
  double kib_each = 0;  // Of the broker, for each sandbox more than the first row has.
  double idle_cpu_ms = 0;
  uint64_t idle_wake_ups = 0;

  BH_FIELDS(sandboxes, p50_us, ratio, broker_mib, kib_each, idle_cpu_ms, idle_wake_ups)
};

struct ScaleReport {
  std::string ToString() const {
    std::string text = Format(
        "{} asks each, durability {}, {}; then idle for {} s\n\n"
        "sandboxes    p50 us     ratio  broker MiB  KiB each  idle CPU ms  wake-ups\n",
        count * kCallsInTurn, durability, core ? Format("pinned to core {}", *core) : "not pinned",
        idle_s);
    for (const ScaleRow& row : results) {
      text +=
          Format("{:9}{:10.1f}{:10.2f}{:12.1f}{:10.1f}{:13.2f}{:10}\n", row.sandboxes, row.p50_us,
                 row.ratio, row.broker_mib, row.kib_each, row.idle_cpu_ms, row.idle_wake_ups);
    }
    return text;
  }

  std::string durability;
  uint64_t count = 0;
  std::optional<uint32_t> core;
  double idle_s = 0;
  std::vector<ScaleRow> results;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, count, core, idle_s, results, machine)
};

// Measures the idle sessions before any round trip, which would add its own memory.
Result<std::vector<ScaleRow>> WatchIdle(const std::vector<SizedSession>& sizes, Duration idle) {
  TestBroker& test_broker = *sizes.front().test_broker;
  BH_TRY(
      test_broker.Pause(std::min<Duration>(idle, std::chrono::seconds(3))));  // For the last sync.
  std::vector<ProcessFootprint> before;
  for (const SizedSession& sized : sizes) {
    BH_ASSIGN(before.emplace_back(), sized.Measure());
  }
  BH_TRY(test_broker.Pause(idle));
  std::vector<ScaleRow> rows;
  for (size_t i = 0; i < sizes.size(); ++i) {
    BH_ASSIGN(const ProcessFootprint after, sizes[i].Measure());
    const auto resident = static_cast<double>(before[i].resident_bytes);
    const double added = resident - static_cast<double>(before[0].resident_bytes);
    const auto more = static_cast<double>(sizes[i].sandboxes - kFewestSandboxes);
    rows.push_back(
        {.sandboxes = sizes[i].sandboxes,
         .broker_mib = Rounded(resident / kMiB),
         .kib_each = i == 0 ? 0 : Rounded(added / kKiB / more),
         .idle_cpu_ms = Rounded(static_cast<double>(after.cpu_ns - before[i].cpu_ns) / 1e6),
         .idle_wake_ups = after.wake_ups - std::min(after.wake_ups, before[i].wake_ups)});
  }
  return rows;
}

Result<int> Scale(const cli::Arguments& arguments) {
  BH_ASSIGN(const uint64_t most,
            NumberOf(arguments, "--sandboxes", 1000, kFewestSandboxes + 1, 10'000));
  BH_ASSIGN(const std::optional<Duration> given_idle, arguments.FindDuration("--idle"));
  const Duration idle = given_idle.value_or(std::chrono::seconds(10));
  BH_ASSIGN(const BaselineReport begun, BaselineReport::Begin(arguments, 40));
  ScaleReport report{begun.durability, begun.count, begun.core,
                     std::chrono::duration<double>(idle).count()};

  std::vector<SizedSession> sizes;
  for (uint64_t size = kFewestSandboxes; size < 10 * most; size *= 10) {
    BH_ASSIGN(sizes.emplace_back(), SizedSession::Create(std::min(size, most), report.durability));
  }
  BH_ASSIGN(report.results, WatchIdle(sizes, idle));
  std::vector<Trial> turns;
  turns.reserve(sizes.size());
  for (const SizedSession& sized : sizes) turns.emplace_back([&sized] { return sized.TakeTurn(); });
  BH_ASSIGN(const std::vector<Latencies> times, Alternate(report.count, turns));
  for (size_t i = 0; i < sizes.size(); ++i) {
    report.results[i].p50_us = Rounded(times[i].Percentile(50));
    report.results[i].ratio = Rounded(times[i].Percentile(50) / times[0].Percentile(50));
  }
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> ScaleRoles() { return {{"caller", PlayOrders<wire::Empty, CallEcho>}}; }

cli::Command ScaleCommand() {
  using cli::Parameter;
  return {
      .name = "scale",
      .summary = "Times a round trip among 10, 100 and 1,000 sandboxes, and what idle ones cost",
      .details = "Each size has a broker of its own, and they take turns.",
      .example = "bulkhead-bench scale --sandboxes 300",
      .parameters = BaselineParameters(
          "Turns of 250 asks at each size (40)",
          {Parameter::Option("--sandboxes", "N", "The largest size (1000)"),
           Parameter::Option("--idle", "TIME", "How long to watch them idle (10s)")}),
      .run = Scale};
}

}  // namespace bulkhead::bench
