#include <algorithm>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/path.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/costs/sample_files.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "bench/test_broker.h"
#include "frontends/library/control.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kSoakTopology = R"(
agents:
  driver: {run: [./bulkhead-bench, agent, soak-driver]}
  worker: {run: [./bulkhead-bench, agent, soak-worker]}
  fresh: {run: [agentlink, serve, --, cat], fresh: true, files: []}
links: [driver -> worker, driver -> fresh]
)";

// A short-lived session. Its artifact is new each time, and must be collected with the session.
constexpr std::string_view kPassingTopology = R"sh(
durability: {}
agents:
  maker: {{run: head -c 1M /dev/urandom > made && agentlink send checker --attach made}}
  checker:
    run: agentlink recv --into . && agentlink send operator "$(wc -c < made)" && sleep infinity
links: [maker -> checker]
)sh";

// The default journal would take hours to fill at this rate.
constexpr std::string_view kSoakConfig = "limits: {journal: 8MiB}\n";

constexpr uint64_t kSendsEachRound = 100;
constexpr uint64_t kAsksEachRound = 50;
constexpr uint64_t kRoundsToFresh = 5;
constexpr uint64_t kRoundsToSession = 15;
// A session keeps every distinct artifact, so the one that lasts goes through a few again.
constexpr uint64_t kSoakArtifacts = 8;
constexpr uint64_t kMostSamples = 360;

struct SoakRound {
  uint64_t number = 0;

  BH_FIELDS(number)
};

wire::Body SoakBody(uint64_t number) { return wire::Body::Binary(RandomBytes(number, 2 * kKiB)); }

Result<void> ExpectReply(agentlink::Client& client, const wire::Ask& ask, const wire::Body& body) {
  BH_ASSIGN(const wire::Reply reply, client.Ask(ask));
  if (!reply.ok) return Error{Code::kFailed, cli::DescribeFailure(reply)};
  if (reply.body.bytes() == body.bytes()) return {};
  return Fail(Code::kFailed, "{} gave a wrong reply", ask.to);
}

Result<SoakRound> DriveRound(agentlink::Client& client, const SoakRound& round) {
  uint64_t next = round.number * (kSendsEachRound + kAsksEachRound + 1);
  for (uint64_t i = 0; i < kSendsEachRound; ++i) {
    BH_TRY(client.Send({.to = "worker", .body = SoakBody(next++)}));
  }
  for (uint64_t i = 0; i < kAsksEachRound; ++i) {
    const wire::Body body = SoakBody(next++);
    BH_TRY(ExpectReply(client, {.to = "worker", .body = body}, body));
  }
  const std::string content = RandomBytes(round.number % kSoakArtifacts, 128 * kKiB);
  BH_TRY(ReplaceFile("parcel", content, /*sync=*/false));
  BH_ASSIGN(const wire::Attachment parcel, client.Put("parcel"));
  BH_TRY(ExpectReply(client, {.to = "worker", .body = SoakBody(next), .artifacts = {parcel}},
                     wire::Body::Binary(content)));
  if (round.number % kRoundsToFresh == 0) {
    BH_TRY(ExpectReply(client, {.to = "fresh", .body = SoakBody(next)}, SoakBody(next)));
  }
  return round;
}

// Checks the order of all that comes. It answers with the attached file, or else the same body.
Result<void> PlaySoakWorker(agentlink::Client& client) {
  BH_ASSIGN(std::vector<wire::Message> mail, client.Recv());
  for (uint64_t number = 0;; ++number) {
    wire::Message& message = mail.front();
    if (message.body != SoakBody(number)) return Fail(Code::kFailed, "message {} is wrong", number);
    if (!message.artifacts.empty()) {
      BH_TRY(client.Get(message.artifacts.front(), "parcel"));
      BH_ASSIGN(const std::string content, ReadFile("parcel", kMiB));
      message.body = wire::Body::Binary(content);
    }
    BH_ASSIGN(mail, message.request
                        ? client.RespondAndRecv({.message = message.id, .body = message.body})
                        : client.AckAndRecv({message.id}));
  }
}

// Makes, uses and removes a session beside the main one, on a connection of its own.
Result<void> PassSession(TestBroker& test_broker, const std::string& durability) {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  BH_ASSIGN(const std::unique_ptr<agentlink::Channel> channel, client::Connect(launcher));
  const control::TopologySource source{.text = {Format(kPassingTopology, durability)},
                                       .path = {test_broker.scratch() / "passing.yaml"},
                                       .home = {test_broker.scratch()}};
  BH_ASSIGN(const control::Up::Answer started, channel->Call(control::Up{.topology = source}));
  channel->SetSession(started.session.name);
  BH_ASSIGN(const wire::Recv::Answer mail, channel->Call(wire::Recv{.timeout_ms = kHangTimeout}));
  BH_TRY(channel->Call(control::Remove{}));
  if (!mail.messages.empty() && mail.messages.front().body.bytes() == Format("{}", kMiB)) return {};
  return Error{Code::kFailed, "a passing session's artifact did not arrive whole"};
}

struct SoakReport {
  std::string ToString() const {
    std::string text = Format(
        "{:.0f} s, durability {}: {} sends, {} asks, {} artifacts, {} fresh sandboxes, "
        "{} sessions\nthe broker took {:.2f}% of a core\n\n{:14}{:>12}{:>12}{:>12}{:>12}\n",
        seconds, durability, sends, asks, artifacts, fresh_sandboxes, sessions, cpu_percent, "",
        "1st third", "2nd third", "3rd third", "peak");
    for (const Trend& row : trends) {
      text += Format("{:14}{:12.1f}{:12.1f}{:12.1f}{:12.1f}  {}\n", row.name, row.thirds[0],
                     row.thirds[1], row.thirds[2], row.peak, row.flat ? "flat" : "GROWING");
    }
    return text;
  }

  std::string durability;
  double seconds = 0;
  uint64_t sends = 0;
  uint64_t asks = 0;
  uint64_t artifacts = 0;
  uint64_t fresh_sandboxes = 0;
  uint64_t sessions = 0;
  double cpu_percent = 0;
  std::vector<Trend> trends;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, seconds, sends, asks, artifacts, fresh_sandboxes, sessions, cpu_percent,
            trends, machine)
};

Result<void> SoakOnce(TestBroker& test_broker, uint64_t number, SoakReport& report) {
  BH_TRY(test_broker.GiveAndCollect<SoakRound>("driver", SoakRound{number}));
  report.sends += kSendsEachRound;
  report.asks += kAsksEachRound;
  ++report.artifacts;
  if (number % kRoundsToFresh == 0) ++report.fresh_sandboxes;
  if (number % kRoundsToSession != 0) return {};
  ++report.sessions;
  return PassSession(test_broker, report.durability);
}

Result<void> ShortenJournal(TestBroker& test_broker) {
  const fs::path folder = test_broker.scratch() / "bulkhead";
  std::error_code error;
  fs::create_directory(folder, error);
  BH_TRY(ReplaceFile(folder / "config.yaml", kSoakConfig, /*sync=*/false));
  return test_broker.KillBroker();  // The next one reads it.
}

Result<int> Soak(const cli::Arguments& arguments) {
  using std::chrono::seconds;
  SoakReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(const std::optional<Duration> given, arguments.FindDuration("--duration"));
  const uint64_t rounds = given.value_or(std::chrono::hours(1)) / seconds(1);
  if (rounds < 3) return Error{Code::kInvalid, "--duration is at least 3s"};
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_TRY(ShortenJournal(*test_broker));
  BH_TRY(test_broker->Up(report.durability, kSoakTopology));
  BH_ASSIGN(const pid_t broker, test_broker->BrokerPid());

  std::vector<double> memory;
  std::vector<double> descriptors;
  std::vector<double> disk;
  const Clock::time_point start = Clock::now();
  for (uint64_t number = 0; number < rounds; ++number) {
    BH_TRY(SoakOnce(*test_broker, number, report));
    const auto rest = std::chrono::ceil<Duration>(start + seconds(number + 1) - Clock::now());
    BH_TRY(test_broker->Pause(std::max(rest, Duration(0))));
    if (number % std::max<uint64_t>(rounds / kMostSamples, 1) != 0) continue;
    BH_ASSIGN(const ProcessFootprint now, ProcessFootprint::Of(broker));
    memory.push_back(Rounded(static_cast<double>(now.resident_bytes) / kMiB));
    descriptors.push_back(static_cast<double>(now.descriptors));
    disk.push_back(Rounded(static_cast<double>(DiskUse(test_broker->scratch())) / kMiB));
  }
  report.seconds = Seconds(Clock::now() - start);
  BH_ASSIGN(const ProcessFootprint last, ProcessFootprint::Of(broker));
  report.cpu_percent = Rounded(static_cast<double>(last.cpu_ns) / 1e7 / report.seconds);
  report.trends = {Trend::Of("memory_mib", memory, 1), Trend::Of("descriptors", descriptors, 2),
                   Trend::Of("disk_mib", disk, 1)};
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> SoakRoles() {
  return {{"soak-driver", PlayOrders<SoakRound, DriveRound>}, {"soak-worker", PlaySoakWorker}};
}

cli::Command SoakCommand() {
  return {.name = "soak",
          .summary = "Keeps up mixed work, and says whether the broker's footprint stays flat",
          .details = "Samples its memory, descriptors and disk. Caches take some minutes to fill.",
          .example = "bulkhead-bench soak --duration 8h --json",
          .parameters = {cli::Parameter::Option("--duration", "TIME", "How long (1h)"),
                         DurabilityParameter(), JsonParameter()},
          .run = Soak};
}

}  // namespace bulkhead::bench
