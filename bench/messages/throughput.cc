#include <algorithm>

#include "base/format.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/messages/start_contenders.h"
#include "bench/messages/statistics.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

constexpr uint64_t kSendersAndWorkers = 8;  // Senders, and as many workers.
// Time for every sender to get its order before the first begins.
constexpr Duration kCountdown(30);

struct ThroughputRow : ContenderInfo {
  double messages_per_s = 0;  // The median of the repeats.
  std::vector<double> messages_per_s_range;
  double cpu_us = 0;              // For each message, in all the processes.
  std::optional<double> speedup;  // Over the best peer that matches the durability.

  BH_FIELDS(name, peer, keeps, about, messages_per_s, messages_per_s_range, cpu_us, speedup)
};

struct ThroughputReport {
  std::string ToString() const {
    std::string text =
        Format("{0} senders, one queue, {0} workers: {1} x {2} messages in batches of {3}\n{4}\n\n",
               kSendersAndWorkers, conditions.repeats, count, batch, conditions.ToString());
    text += Format("{:11}{:>12}{:8}{:>8}{:>13}\n", "", "messages/s", "", "CPU us", "x best peer");
    for (const ThroughputRow& row : results) {
      text += Format("{:11}{:12.0f} {:7}{:8.2f}{:>13}\n", row.name, row.messages_per_s,
                     SpreadText(row.messages_per_s, row.messages_per_s_range), row.cpu_us,
                     row.speedup ? Format("{:.2f}", *row.speedup) : "-");
    }
    return text + Legend({results.begin(), results.end()}, absent, conditions.durability);
  }

  Conditions conditions;
  uint64_t count = 0;  // In each repeat.
  uint64_t batch = 0;
  std::vector<ThroughputRow> results;
  std::vector<Absent> absent;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(conditions, count, batch, results, absent, machine)
};

// `step` has the agents of `direct`, which send in another way.
Result<void> AddSendersAndWorkers(TestBroker& test_broker, const std::vector<std::string>& clients,
                                  const Conditions& conditions, Contenders& started) {
  std::map<std::string, std::string> agents;
  std::map<std::string, std::string> queues;
  BH_ASSIGN(const pid_t broker, test_broker.BrokerPid());
  const auto meter = std::make_shared<CpuMeter>(broker);
  for (const std::string& client : clients) {
    const bool zmq = client == "zmq";
    const std::string prefix = zmq ? "zmq" : "direct";
    Contender& contender = started.contenders.emplace_back();
    contender.info = {
        .name = client,
        .keeps = conditions.durability,
        .about = Format("Bulkhead, C++, {} transport, a batch is {}", zmq ? "cppzmq" : "direct",
                        client == "step" ? "one atomic step" : "pipelined sends")};
    contender.middle = meter;
    for (uint64_t i = 0; i < kSendersAndWorkers; ++i) {
      contender.senders.push_back(AgentClient(test_broker, Format("{}_sender.{}", prefix, i)));
      contender.workers.push_back(AgentClient(test_broker, Format("{}_worker.{}", prefix, i)));
    }
    agents[prefix + "_sender"] = RunRole("job-sender", conditions, zmq);
    agents[prefix + "_worker"] = RunRole("job-taker", conditions, zmq);
    queues[prefix + "_jobs"] = Format("{0}_sender -> {0}_jobs -> {0}_worker", prefix);
  }
  if (clients.empty()) return {};
  std::string topology = "agents:\n";
  for (const auto& [name, run] : agents) {
    topology += Format("  {}: {{run: {}, replicas: {}}}\n", name, run, kSendersAndWorkers);
  }
  topology += "queues:\n";
  for (const auto& [name, link] : queues) topology += Format("  - {}\n", name);
  topology += "links:\n";
  for (const auto& [name, link] : queues) topology += Format("  - {}\n", link);
  return test_broker.Up(conditions.durability, topology);
}

struct RepeatTimes {
  double seconds = 0;
  int64_t cpu_ns = 0;
};

// Each sender sends `order.count` jobs and each worker takes as many, whoever sent them.
Result<RepeatTimes> RunRepeat(Contender& contender, ClientOrder order) {
  order.step = contender.info.name == "step";
  for (const auto& worker : contender.workers) BH_TRY(worker->Give(order));
  const Clock::time_point start = Clock::now() + kCountdown;
  for (const auto& sender : contender.senders) {
    order.delay_ns = std::chrono::nanoseconds(start - Clock::now()).count();
    BH_TRY(sender->Give(order));
    order.first += order.count;
  }
  RepeatTimes times;
  uint64_t balance = 0;
  for (const auto* side : {&contender.senders, &contender.workers}) {
    for (const auto& player : *side) {
      BH_ASSIGN(const ClientResult outcome,
                player->Collect(kHangTimeout + Duration(order.count * 100)));
      times.cpu_ns += outcome.cpu_ns;
      balance += side == &contender.senders ? outcome.checksum : -outcome.checksum;
    }
  }
  times.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  if (balance != 0) {
    return Fail(Code::kFailed, "{} lost a job, and gave out another twice", contender.info.name);
  }
  BH_ASSIGN(const int64_t middle, contender.middle->NanosecondsSinceLastRead());
  times.cpu_ns += middle;
  return times;
}

Result<void> RunRepeats(std::vector<Contender>& contenders, ThroughputReport& report) {
  const Conditions& conditions = report.conditions;
  const auto messages = static_cast<double>(report.count);
  std::vector<std::vector<double>> rates(contenders.size());
  std::vector<double> cpu_us(contenders.size());
  for (uint64_t repeat = 0; repeat <= conditions.repeats; ++repeat) {
    const bool warm_up = repeat == 0;
    const ClientOrder order{.first = repeat * report.count,
                            .count = warm_up ? report.count / kSendersAndWorkers / 5 + 1
                                             : report.count / kSendersAndWorkers,
                            .size = conditions.body_bytes,
                            .batch = report.batch};
    for (size_t i = 0; i < contenders.size(); ++i) {
      BH_ASSIGN(const RepeatTimes times, RunRepeat(contenders[i], order));
      if (warm_up) continue;
      rates[i].push_back(messages / times.seconds);
      cpu_us[i] += static_cast<double>(times.cpu_ns) / 1000 / messages;
    }
  }
  double best = 0;
  for (size_t i = 0; i < contenders.size(); ++i) {
    const ThroughputRow& row = report.results.emplace_back(
        ThroughputRow{contenders[i].info, Rounded(MedianOf(rates[i])), RangeOf(rates[i]),
                      Rounded(cpu_us[i] / static_cast<double>(conditions.repeats))});
    if (row.peer && row.keeps == conditions.durability) best = std::max(best, row.messages_per_s);
  }
  for (ThroughputRow& row : report.results) {
    if (best > 0) row.speedup = Rounded(row.messages_per_s / best);
  }
  return {};
}

Result<int> Throughput(const cli::Arguments& arguments) {
  ThroughputReport report;
  BH_ASSIGN(report.conditions, Conditions::Set(arguments, !arguments.Has("--free")));
  BH_ASSIGN(const uint64_t count,
            NumberOf(arguments, "--count", report.conditions.Affordable(40'000), 1, 100'000'000));
  report.count = (count + kSendersAndWorkers - 1) / kSendersAndWorkers * kSendersAndWorkers;
  const uint64_t fit = std::clamp<uint64_t>(kMiB / 2 / report.conditions.body_bytes, 1, 256);
  BH_ASSIGN(report.batch, NumberOf(arguments, "--batch", std::min<uint64_t>(64, fit), 1, fit));
  BH_ASSIGN(const auto clients,
            NamesOf(arguments, "--clients", "direct,step,zmq", {"direct", "step", "zmq"}));
  BH_ASSIGN(const auto peers,
            NamesOf(arguments, "--peers", "redis,jetstream", {"redis", "jetstream"}));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  test_broker->Use(report.conditions.setup);
  Contenders started;
  BH_TRY(AddSendersAndWorkers(*test_broker, clients, report.conditions, started));
  BH_TRY(AddPeers(*test_broker, peers, report.conditions, kSendersAndWorkers, started));
  report.absent = started.absent;
  BH_TRY(RunRepeats(started.contenders, report));
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

cli::Command ThroughputCommand() {
  using cli::Parameter;
  return {.name = "throughput",
          .summary = "Counts acknowledged messages a second through one queue, beside the peers",
          .details = "Only peers that store and acknowledge messages take part.",
          .example = "bulkhead-bench throughput --durability disk",
          .parameters = WithConditions(
              {Parameter::Option("--count", "N", "Messages in each repeat (40000)"),
               Parameter::Option("--batch", "N", "Messages that a client moves at once (64)"),
               Parameter::Option("--clients", "LIST", "Of Bulkhead's (direct,step,zmq)"),
               Parameter::Option("--peers", "LIST", "Or none (redis,jetstream)"),
               Parameter::Flag("--free", "Do not pin everything to one core")}),
          .run = Throughput};
}

}  // namespace bulkhead::bench
