#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/costs/baseline.h"
#include "bench/costs/sample_files.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kArtifactTopology = R"(
agents:
  shipper: {{run: [./bulkhead-bench, agent, shipper]}}
  reader: {{run: [./bulkhead-bench, agent, reader], replicas: {}}}
links: [shipper -> reader]
)";

constexpr uint64_t kManyReaders = 16;
constexpr const char* kSample = "cargo";

struct TransferOrder {
  uint64_t files = 0;  // How many files the tree has. With none, it is one file of `size`.
  uint64_t size = 0;
  uint64_t readers = 1;

  BH_FIELDS(files, size, readers)
};

// In nanoseconds.
struct TransferTimes {
  int64_t baseline = 0;
  int64_t store = 0;
  int64_t whole = 0;
  int64_t store_again = 0;

  BH_FIELDS(baseline, store, whole, store_again)
};

// Syncs the disk and touches memory first, so that no step is slowed by the writes of the one
// before, or by memory that a virtual machine must get back from its host. Reading a hole touches
// as much memory as the step will fill.
Result<Clock::time_point> SettleAndStartClock(const TransferOrder& transfer) {
  {
    BH_ASSIGN(const Fd hole, Open(".", O_RDWR | O_TMPFILE));
    syncfs(hole.get());
    const uint64_t bytes = (transfer.size + transfer.files * 8 * kKiB) * (transfer.readers + 1);
    if (ftruncate(hole.get(), static_cast<off_t>(bytes)) != 0)
      return FailErrno("cannot make a hole");
    BH_TRY(ReadInto([](std::string_view) { return Result<void>(); }, hole.get(), "a hole"));
  }
  return Clock::now();
}

int64_t Since(Clock::time_point start) { return (Clock::now() - start).count(); }

// Asks all the readers at once, and expects `answer` of each.
Result<void> AskReaders(agentlink::Client& client, uint64_t readers,
                        const std::vector<wire::Attachment>& artifacts, std::string_view answer) {
  std::vector<wire::MessageId> requests;
  for (uint64_t i = 0; i < readers; ++i) {
    const std::string to = readers == 1 ? "reader" : Format("reader.{}", i);
    BH_ASSIGN(requests.emplace_back(), client.AskDetached({.to = to, .artifacts = artifacts}));
  }
  BH_ASSIGN(const std::vector<wire::Reply> replies, client.Wait(requests));
  for (const wire::Reply& reply : replies) {
    if (!reply.ok) return Error{Code::kFailed, cli::DescribeFailure(reply)};
    if (reply.body.bytes() != answer) return Error{Code::kFailed, "a reader's copy differs"};
  }
  return {};
}

Result<int64_t> StoreAgain(agentlink::Client& client, const TransferOrder& transfer) {
  BH_TRY(ChangeSampleTree(kSample, transfer.files));
  BH_ASSIGN(const Clock::time_point start, SettleAndStartClock(transfer));
  BH_ASSIGN(const wire::Attachment stored, client.Put(kSample));
  const int64_t taken = Since(start);
  BH_TRY(client.Get(stored, "again"));
  BH_ASSIGN(const std::string wanted, HashAndCopy(kSample, ""));
  BH_ASSIGN(const std::string found, HashAndCopy("again", ""));
  if (found != wanted) return Error{Code::kFailed, "the changed tree was not stored as it is"};
  return taken;
}

Result<TransferTimes> TimeTransfer(agentlink::Client& client, const TransferOrder& transfer) {
  BH_TRY(transfer.files > 0 ? MakeSampleTree(kSample, transfer.files)
                            : MakeSampleFile(kSample, transfer.size));
  TransferTimes times;
  BH_ASSIGN(Clock::time_point start, SettleAndStartClock(transfer));
  std::string digest;
  for (uint64_t i = 0; i < transfer.readers; ++i) {
    BH_ASSIGN(digest, HashAndCopy(kSample, Format("copy{}", i)));
  }
  times.baseline = Since(start);

  BH_ASSIGN(start, SettleAndStartClock(transfer));
  BH_ASSIGN(const wire::Attachment stored, client.Put(kSample));
  times.store = Since(start);
  BH_TRY(AskReaders(client, transfer.readers, {stored}, "fetched"));
  times.whole = Since(start);
  BH_TRY(AskReaders(client, transfer.readers, {}, digest));
  if (transfer.files > 0) {
    BH_ASSIGN(times.store_again, StoreAgain(client, transfer));
  }
  return times;
}

// Fetches what is attached. With nothing attached, it answers with the digest of its copy.
Result<void> PlayReader(agentlink::Client& client) {
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> requests, client.Recv());
    const wire::Message& request = requests.front();
    std::string answer = "fetched";
    if (request.artifacts.empty()) {
      BH_ASSIGN(answer, HashAndCopy(kSample, ""));
    } else {
      BH_TRY(client.Get(request.artifacts.front(), kSample));
    }
    BH_TRY(client.Respond({.message = request.id, .body = wire::Body::Of(answer)}));
  }
}

// Each transfer is in a new session, so that the store has none of the content.
Result<void> TimeTransfers(TestBroker& test_broker, const std::string& name,
                           const TransferOrder& transfer, BaselineReport& report) {
  Latencies baseline;
  Latencies store;
  Latencies whole;
  Latencies again;
  for (uint64_t i = 0; i < report.count; ++i) {
    BH_TRY(test_broker.Up(report.durability, Format(kArtifactTopology, transfer.readers)));
    BH_TRY(
        test_broker.Until("the agents to wait for mail", [](const control::SessionInfo& session) {
          return std::ranges::all_of(session.agents, &control::AgentInfo::receiving);
        }));
    BH_ASSIGN(const auto times,
              test_broker.GiveAndCollect<TransferTimes>("shipper", transfer, 10 * kHangTimeout));
    baseline.Add(Clock::duration(times.baseline));
    store.Add(Clock::duration(times.store));
    whole.Add(Clock::duration(times.whole));
    again.Add(Clock::duration(times.store_again));
  }
  const std::string copies = transfer.readers == 1 ? "once" : Format("{} times", transfer.readers);
  report.results.push_back(BaselineTimes::Of(name, whole, "hash and copy " + copies, baseline));
  if (transfer.files > 0)
    report.results.push_back(BaselineTimes::Of("tree again", again, "its first put", store));
  return {};
}

Result<int> Artifact(const cli::Arguments& arguments) {
  BH_ASSIGN(const uint64_t files, NumberOf(arguments, "--files", 20'000, 1, 500'000));
  BH_ASSIGN(const uint64_t size, SizeOf(arguments, "1GiB"));
  const std::vector<std::pair<std::string, TransferOrder>> transfers = {
      {"tree", {.files = files}},
      {"file", {.size = size}},
      {"readers", {.size = size / kManyReaders, .readers = kManyReaders}}};
  const std::optional<std::string> only = arguments.Find("--only");
  if (only && !std::ranges::any_of(transfers, [&](const auto& row) { return row.first == only; })) {
    return Fail(Code::kInvalid, "--only is tree, file or readers, not '{}'", Excerpt(*only));
  }
  BH_ASSIGN(BaselineReport report, BaselineReport::Begin(arguments, 5));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  for (const auto& [name, transfer] : transfers) {
    if (!only || only == name) BH_TRY(TimeTransfers(*test_broker, name, transfer, report));
  }
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> ArtifactRoles() {
  return {{"shipper", PlayOrders<TransferOrder, TimeTransfer>}, {"reader", PlayReader}};
}

cli::Command ArtifactCommand() {
  using cli::Parameter;
  return {
      .name = "artifact",
      .summary = "Times a tree and a large file from one sandbox to another",
      .details =
          "Also the tree again with one file changed, and a sixteenth of the file to 16 "
          "readers. It checks every copy, and needs four times SIZE of disk.",
      .example = "bulkhead-bench artifact --only file --free",
      .parameters = BaselineParameters("Times that each is sent (5)",
                                       {Parameter::Option("--only", "ROW", "tree, file or readers"),
                                        Parameter::Option("--files", "N", "In the tree (20000)"),
                                        Parameter::Option("--size", "SIZE", "Of the file (1GiB)")}),
      .run = Artifact};
}

}  // namespace bulkhead::bench
