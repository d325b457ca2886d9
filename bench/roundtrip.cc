#include "base/format.h"
#include "bench/commands.h"
#include "bench/contender.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "bench/rig.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kRoundtripTopology = R"(
agents:
  direct_asker: {run: [./bulkhead-bench, agent, asker]}
  direct_echo: {run: [./bulkhead-bench, agent, echo]}
  zmq_asker: {run: [./bulkhead-bench, agent, asker, --zmq]}
  zmq_echo: {run: [./bulkhead-bench, agent, echo, --zmq]}
links: [direct_asker -> direct_echo, zmq_asker -> zmq_echo]
)";

// Round trips before it is the next contender's turn. Short turns share the machine's noise out.
constexpr uint64_t kTurn = 250;

struct Turn {
  std::string echo;
  uint64_t first = 0;
  uint64_t count = 0;

  BH_FIELDS(echo, first, count)
};

struct Timings {
  std::vector<int64_t> nanoseconds;

  BH_FIELDS(nanoseconds)
};

Result<Timings> TakeTurn(agentlink::Client& client, const Turn& turn) {
  const auto ask = [&](const std::string& payload) -> Result<std::string> {
    BH_ASSIGN(const auto reply, client.Ask({.to = turn.echo, .body = wire::Body::Binary(payload)}));
    if (!reply.ok) return Error{Code::kFailed, cli::DescribeFailure(reply)};
    return std::string(reply.body.bytes().value_or(""));
  };
  BH_ASSIGN(const Latencies latencies, TimeEchoes(turn.first, turn.count, ask));
  return Timings{latencies.nanoseconds()};
}

Result<void> PlayAsker(agentlink::Client& client) { return TakeOrders<Turn>(client, TakeTurn); }

Result<void> PlayEcho(agentlink::Client& client) {
  BH_ASSIGN(std::vector<wire::Message> requests, client.Recv());
  while (true) {
    wire::Message& request = requests.front();
    BH_ASSIGN(requests,
              client.RespondAndRecv({.message = request.id, .body = std::move(request.body)}));
  }
}

// Two sandboxes and the broker. The asker does the timing.
class Sandboxes final : public Contender {
 public:
  Sandboxes(Rig& rig, std::string transport) : rig_(rig), transport_(std::move(transport)) {}

  std::string name() const override { return transport_; }

  Result<Latencies> Run(uint64_t first, uint64_t count) override {
    const Turn turn{transport_ + "_echo", first, count};
    BH_ASSIGN(const wire::MessageId order, rig_.Give(transport_ + "_asker", turn));
    BH_ASSIGN(Timings timings, rig_.Collect<Timings>(order));
    return Latencies(std::move(timings.nanoseconds));
  }

 private:
  Rig& rig_;
  const std::string transport_;
};

struct Standing {
  std::string name;
  double p50_us = 0;
  double p99_us = 0;
  double ratio = 0;  // Of its median to the floor's.

  BH_FIELDS(name, p50_us, p99_us, ratio)
};

struct RoundtripReport {
  std::string ToString() const {
    std::string text = Format("{} asks of {} bytes each, durability {}, {}\n\n", count, body_bytes,
                              durability, core ? Format("pinned to core {}", *core) : "not pinned");
    text += Format("{:8}{:>10}{:>10}{:>10}\n", "", "p50 us", "p99 us", "x floor");
    for (const Standing& row : results) {
      text += Format("{:8}{:10.1f}{:10.1f}{:10.2f}\n", row.name, row.p50_us, row.p99_us, row.ratio);
    }
    return text;
  }

  std::string durability;
  uint64_t count = 0;
  uint64_t body_bytes = kPayloadSize;
  std::optional<uint32_t> core;
  std::vector<Standing> results;
  Machine machine = Machine::Describe();

  BH_FIELDS(durability, count, body_bytes, core, results, machine)
};

// The first contender is the floor. A tenth as many round trips come first, to warm up.
Result<std::vector<Standing>> Race(const std::vector<Contender*>& contenders, uint64_t count) {
  const uint64_t warm_up = count / 10 + 1;
  std::vector<Latencies> latencies(contenders.size());
  for (uint64_t done = 0; done < warm_up + count;) {
    const bool warm = done >= warm_up;
    const uint64_t turn = std::min(kTurn, (warm ? warm_up + count : warm_up) - done);
    for (size_t i = 0; i < contenders.size(); ++i) {
      BH_ASSIGN(const Latencies more, contenders[i]->Run(done, turn));
      if (warm) latencies[i].Add(more);
    }
    done += turn;
  }
  std::vector<Standing> standings;
  for (size_t i = 0; i < contenders.size(); ++i) {
    const double median = latencies[i].Percentile(50);
    standings.push_back({.name = contenders[i]->name(),
                         .p50_us = Rounded(median),
                         .p99_us = Rounded(latencies[i].Percentile(99)),
                         .ratio = Rounded(median / latencies.front().Percentile(50))});
  }
  return standings;
}

Result<int> Roundtrip(const cli::Arguments& arguments) {
  RoundtripReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(report.count, CountOf(arguments, 20'000, 10'000'000));
  if (!arguments.Has("--free")) {
    BH_ASSIGN(report.core, PinToOneCore());
  }
  BH_ASSIGN(const std::unique_ptr<Contender> floor, StartFloor());
  BH_ASSIGN(const std::unique_ptr<Rig> rig, Rig::Start());
  BH_TRY(rig->Up(report.durability, kRoundtripTopology));
  Sandboxes direct(*rig, "direct");
  Sandboxes zmq(*rig, "zmq");
  BH_ASSIGN(report.results, Race({floor.get(), &direct, &zmq}, report.count));
  BH_TRY(PrintReport(arguments, report));
  return 0;
}

}  // namespace

std::vector<Role> RoundtripRoles() { return {{"asker", PlayAsker}, {"echo", PlayEcho}}; }

cli::Command RoundtripCommand() {
  using cli::Parameter;
  return {.name = "roundtrip",
          .summary = "Times an ask and its reply between two sandboxes",
          .details =
              "Both transports take turns with the floor: a loop that only copies bytes between "
              "two sockets.",
          .example = "bulkhead-bench roundtrip --json",
          .parameters = {Parameter::Option("--count", "N", "Round trips of each (20000)"),
                         DurabilityParameter(),
                         Parameter::Flag("--free", "Do not pin everything to one core"),
                         JsonParameter()},
          .run = Roundtrip};
}

}  // namespace bulkhead::bench
