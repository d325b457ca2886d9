#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/costs/sample_files.h"
#include "bench/machine.h"
#include "bench/messages/start_contenders.h"
#include "bench/messages/statistics.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kFairnessTopology = R"(
agents:
  asker: {{run: {}}}
  echo: {{run: {}}}
  flooder: {{run: {}}}
  drainer: {{run: {}}}
  mover: {{run: {}}}
  fetcher: {{run: {}}}
queues: [flood]
links: [asker -> echo, flooder -> flood -> drainer, mover -> fetcher]
)";

constexpr uint64_t kQuietRate = 1000;
constexpr uint64_t kQuietTurn = 100;  // Asks between looks at whether the noise has ended.
constexpr uint64_t kFloodPerAsk = 50;
constexpr uint64_t kFloodInFlight = 1000;
constexpr const char* kLoad = "load";

enum class Neighbour { kAlone, kFlood, kArtifact };
BH_ENUM_NAMES(Neighbour, "alone", "flood", "artifact")
constexpr std::array kNeighbours{Neighbour::kAlone, Neighbour::kFlood, Neighbour::kArtifact};

// With a size, the mover makes its file. Without, it changes the file and moves it.
Result<ClientResult> Move(agentlink::Client& client, const ClientOrder& order) {
  if (order.size != 0) {
    BH_TRY(MakeSampleFile(kLoad, order.size));
    return ClientResult();
  }
  BH_ASSIGN(const Fd file, Open(kLoad, O_WRONLY));
  BH_TRY(WriteAll(file.get(), NumberedPayload(order.first, kSmallestBody)));
  BH_ASSIGN(const wire::Attachment stored, client.Put(kLoad));
  BH_ASSIGN(const wire::Reply reply, client.Ask({.to = "fetcher", .artifacts = {stored}}));
  if (!reply.ok) return Error{Code::kFailed, cli::DescribeFailure(reply)};
  return ClientResult();
}

struct FairnessRow : Percentiles {
  std::string name;
  uint64_t asks = 0;
  double max_us = 0;
  double ratio = 0;  // Of its p99 to the p99 alone.

  BH_FIELDS(name, asks, p50_us, p50_us_range, p99_us, p99_us_range, p999_us, p999_us_range, max_us,
            ratio)
};

struct FairnessReport {
  std::string ToString() const {
    std::string text = Format(
        "A quiet pair, {} asks due each second, while others flood a queue or move {}\n{}\n\n"
        "{:11}{}{:>10}{:>8}{:>13}\n",
        kQuietRate, FormatSize(artifact_bytes), conditions.ToString(), "", Percentiles::Heading(),
        "max us", "asks", "x p99 alone");
    for (const FairnessRow& row : results) {
      text += Format("{:11}{}{:10.0f}{:8}{:13.2f}\n", row.name, row.ToString(), row.max_us,
                     row.asks, row.ratio);
    }
    return text;
  }

  Conditions conditions;
  uint64_t count = 0;
  uint64_t artifact_bytes = 0;
  std::vector<FairnessRow> results;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(conditions, count, artifact_bytes, results, machine)
};

// Sets the neighbours to work, and gives their orders.
Result<std::vector<wire::MessageId>> StartNeighbours(TestBroker& test_broker, Neighbour neighbour,
                                                     uint64_t repeat,
                                                     const FairnessReport& report) {
  std::vector<wire::MessageId> orders;
  if (neighbour == Neighbour::kArtifact) {
    BH_ASSIGN(orders.emplace_back(), test_broker.Give("mover", ClientOrder{.first = repeat}));
  } else if (neighbour == Neighbour::kFlood) {
    const uint64_t size = report.conditions.body_bytes;
    const ClientOrder flood{.count = std::min(report.count * kFloodPerAsk, kGiB / 4 / size),
                            .size = size,
                            .batch = std::min(kFloodInFlight, 16 * kMiB / size)};
    BH_ASSIGN(orders.emplace_back(), test_broker.Give("drainer", flood));
    BH_ASSIGN(orders.emplace_back(), test_broker.Give("flooder", flood));
  }
  return orders;
}

Result<bool> AnyUnfinished(TestBroker& test_broker, const std::vector<wire::MessageId>& orders) {
  for (const wire::MessageId order : orders) {
    BH_ASSIGN(const wire::Status::Answer status, test_broker.Call(wire::Status{order}));
    if (status.state < wire::MessageState::kDone) return true;
  }
  return false;
}

// The pair asks for as long as the neighbours work, or else `count` times.
Result<void> AskBeside(TestBroker& test_broker, Neighbour neighbour, uint64_t repeat,
                       const FairnessReport& report, PairTimes& record) {
  BH_ASSIGN(const Fd disk, Open(test_broker.scratch(), O_RDONLY));
  syncfs(disk.get());  // So that no row pays for the writes of the one before.
  BH_ASSIGN(const auto orders, StartNeighbours(test_broker, neighbour, repeat, report));
  ClientOrder turn{.count = std::min(kQuietTurn, report.count),
                   .size = report.conditions.body_bytes,
                   .rate = kQuietRate};
  for (bool more = true; more;) {
    BH_ASSIGN(const ClientResult outcome, test_broker.GiveAndCollect<ClientResult>("asker", turn));
    record.Add(repeat, outcome);
    turn.first += turn.count;
    BH_ASSIGN(more,
              orders.empty() ? turn.first < report.count : AnyUnfinished(test_broker, orders));
  }
  std::vector<uint64_t> checksums;
  for (const wire::MessageId order : orders) {
    BH_ASSIGN(const ClientResult outcome, test_broker.Collect<ClientResult>(order));
    checksums.push_back(outcome.checksum);
  }
  if (checksums.empty() || checksums.front() == checksums.back()) return {};
  return Error{Code::kFailed, "the flood lost a message, and gave out another twice"};
}

Result<void> StartFairnessSession(TestBroker& test_broker, const FairnessReport& report) {
  const auto run = [&](std::string_view role) { return RunRole(role, report.conditions); };
  test_broker.Use(report.conditions.setup);
  BH_TRY(test_broker.Up(report.conditions.durability,
                        Format(kFairnessTopology, run("asker"), run("echo"), run("job-sender"),
                               run("job-taker"), run("mover"), run("reader"))));
  BH_TRY(test_broker.GiveAndCollect<ClientResult>(
      "mover", ClientOrder{.size = report.artifact_bytes}, 10 * kHangTimeout));
  const ClientOrder warm_up{.count = kQuietTurn, .size = report.conditions.body_bytes};
  BH_TRY(test_broker.GiveAndCollect<ClientResult>("asker", warm_up));
  return {};
}

Result<int> Fairness(const cli::Arguments& arguments) {
  FairnessReport report;
  BH_ASSIGN(report.conditions, Conditions::Set(arguments, arguments.Has("--pin")));
  BH_ASSIGN(report.count, NumberOf(arguments, "--count", 1000, 1, 1'000'000));
  const Result<uint64_t> size = ParseSize(arguments.Find("--artifact").value_or("1GiB"));
  if (!size || *size < kKiB || *size > 8 * kGiB) {
    return Error{Code::kInvalid, "--artifact is from 1KiB to 8GiB"};
  }
  report.artifact_bytes = *size;
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_TRY(StartFairnessSession(*test_broker, report));
  std::array<PairTimes, kNeighbours.size()> records;
  for (uint64_t repeat = 0; repeat < report.conditions.repeats; ++repeat) {
    for (size_t i = 0; i < records.size(); ++i) {
      BH_TRY(AskBeside(*test_broker, kNeighbours[i], repeat, report, records[i]));
    }
  }
  for (size_t i = 0; i < records.size(); ++i) {
    const Histogram& all = records[i].all();
    report.results.push_back({records[i].Summary(), std::string(NameOf(kNeighbours[i])),
                              all.count(), Rounded(all.Microseconds(100)),
                              Rounded(all.Microseconds(99) / records[0].all().Microseconds(99))});
  }
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> FairnessRoles() { return {{"mover", PlayOrders<ClientOrder, Move>}}; }

cli::Command FairnessCommand() {
  using cli::Parameter;
  return {.name = "fairness",
          .summary = "Times a quiet pair while others flood a queue or move a large artifact",
          .details = "It needs disk for two copies of the artifact, and one more for each repeat.",
          .example = "bulkhead-bench fairness --repeats 3",
          .parameters = WithConditions(
              {Parameter::Option("--count", "N",
                                 "Asks alone in each repeat; the flood is 50 times N (1000)"),
               Parameter::Option("--artifact", "SIZE", "Of the file that is moved (1GiB)"),
               Parameter::Flag("--pin", "Pin everything to one core")}),
          .run = Fairness};
}

}  // namespace bulkhead::bench
