#include "base/format.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

constexpr uint64_t kFewestMailboxes = 20;
constexpr uint64_t kMostInAMailbox = 50'000;
constexpr uint64_t kSendsInFlight = 200;

// Message N goes to queue N modulo `mailboxes`.
struct BacklogPlan {
  uint64_t messages = 0;
  uint64_t mailboxes = 0;

  BH_FIELDS(messages, mailboxes)
};

std::string QueueName(uint64_t index) { return Format("q{}", index); }

std::string Topology(const BacklogPlan& backlog) {
  std::string queues;
  std::string links;
  for (uint64_t i = 0; i < backlog.mailboxes; ++i) {
    queues += Format("  - {}\n", QueueName(i));
    links += Format("  - filler -> {} -> drainer\n", QueueName(i));
  }
  return Format(
      "agents:\n"
      "  filler: {{run: [./bulkhead-bench, agent, filler]}}\n"
      "  drainer: {{run: [./bulkhead-bench, agent, drainer]}}\n"
      "queues:\n{}links:\n{}",
      queues, links);
}

Result<wire::Empty> Fill(agentlink::Client& client, const BacklogPlan& backlog) {
  for (uint64_t number = 0; number < backlog.messages;) {
    std::vector<agentlink::CallId> calls;
    for (; number < backlog.messages && calls.size() < kSendsInFlight; ++number) {
      const wire::Send send{QueueName(number % backlog.mailboxes),
                            wire::Body::Binary(Payload(number))};
      calls.push_back(client.channel().Start(send));
    }
    for (const agentlink::CallId call : calls) {
      BH_ASSIGN(const agentlink::Answered answered, client.channel().Finish(call));
      if (answered.failure) return answered.failure->ToError();
    }
  }
  return wire::Empty();
}

Result<void> DrainQueue(agentlink::Client& client, const BacklogPlan& backlog, uint64_t queue) {
  const wire::Recv recv{.timeout_ms = kHangTimeout, .max = 200, .from = QueueName(queue)};
  for (uint64_t number = queue; number < backlog.messages;) {
    BH_ASSIGN(const std::vector<wire::Message> messages, client.Recv(recv));
    if (messages.empty()) return Fail(Code::kFailed, "message {} never came", number);
    std::vector<wire::MessageId> checked;
    for (const wire::Message& message : messages) {
      if (message.body.bytes() != Payload(number)) {
        return Fail(Code::kFailed, "something else came in the place of message {}", number);
      }
      checked.push_back(message.id);
      number += backlog.mailboxes;
    }
    BH_TRY(client.Ack(std::move(checked)));
  }
  return {};
}

Result<wire::Empty> Drain(agentlink::Client& client, const BacklogPlan& backlog) {
  for (uint64_t queue = 0; queue < backlog.mailboxes; ++queue) {
    BH_TRY(DrainQueue(client, backlog, queue));
  }
  return wire::Empty();
}

struct BacklogReport {
  std::string ToString() const {
    return Format(
        "{} messages of {} bytes in {} mailboxes, durability {}\n\n"
        "fill    {:8.2f} s   broker's peak {:6.1f} MiB\n"
        "restart {:8.2f} s\n"
        "drain   {:8.2f} s   broker's peak {:6.1f} MiB\n",
        messages, body_bytes, mailboxes, durability, fill_s, fill_peak_mib, restart_s, drain_s,
        drain_peak_mib);
  }

  std::string durability;
  uint64_t messages = 0;
  uint64_t mailboxes = 0;
  uint64_t body_bytes = kPayloadSize;
  double fill_s = 0;
  double fill_peak_mib = 0;
  double restart_s = 0;  // From SIGKILL until the next broker has counted the whole backlog.
  double drain_s = 0;
  double drain_peak_mib = 0;  // Of that next broker, its start included.
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, messages, mailboxes, body_bytes, fill_s, fill_peak_mib, restart_s, drain_s,
            drain_peak_mib, machine)
};

Result<void> ExpectQueued(TestBroker& test_broker, uint64_t expected) {
  BH_ASSIGN(const control::SessionInfo session, test_broker.Session());
  uint64_t queued = 0;
  for (const control::MailboxInfo& mailbox : session.mailboxes) queued += mailbox.mail;
  if (queued == expected) return {};
  return Fail(Code::kFailed, "{} messages are queued, not {}", queued, expected);
}

struct Cost {
  double seconds = 0;
  double peak_mib = 0;
};

Result<Cost> TimeOrder(TestBroker& test_broker, const std::string& agent,
                       const BacklogPlan& backlog) {
  const Clock::time_point start = Clock::now();
  BH_TRY(test_broker.GiveAndCollect<wire::Empty>(agent, backlog,
                                                 kHangTimeout + Duration(backlog.messages)));
  const double seconds = Seconds(Clock::now() - start);
  BH_ASSIGN(const pid_t broker, test_broker.BrokerPid());
  BH_ASSIGN(const double peak, PeakMemory(broker));
  return Cost{seconds, Rounded(peak)};
}

Result<int> MeasureBacklog(const cli::Arguments& arguments) {
  BacklogReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(report.messages, NumberOf(arguments, "--count", 1'000'000, 1, 100'000'000));
  report.mailboxes = std::max(kFewestMailboxes, (report.messages - 1) / kMostInAMailbox + 1);
  const BacklogPlan backlog{report.messages, report.mailboxes};
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_TRY(test_broker->Up(report.durability, Topology(backlog)));

  BH_ASSIGN(const Cost fill, TimeOrder(*test_broker, "filler", backlog));
  report.fill_s = fill.seconds;
  report.fill_peak_mib = fill.peak_mib;

  const Clock::time_point killed = Clock::now();
  BH_TRY(test_broker->KillBroker());
  BH_TRY(ExpectQueued(*test_broker, backlog.messages));
  report.restart_s = Seconds(Clock::now() - killed);

  BH_ASSIGN(const Cost drain, TimeOrder(*test_broker, "drainer", backlog));
  report.drain_s = drain.seconds;
  report.drain_peak_mib = drain.peak_mib;
  BH_TRY(ExpectQueued(*test_broker, 0));
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> BacklogRoles() {
  return {{"filler", PlayOrders<BacklogPlan, Fill>}, {"drainer", PlayOrders<BacklogPlan, Drain>}};
}

cli::Command BacklogCommand() {
  return {.name = "backlog",
          .summary = "Measures the broker's memory and restart with a large backlog",
          .details = "Fills queues, kills the broker, then drains them and checks every message.",
          .example = "bulkhead-bench backlog --count 100000",
          .parameters = {cli::Parameter::Option("--count", "N", "Messages (1000000)"),
                         DurabilityParameter(), JsonParameter()},
          .run = MeasureBacklog};
}

}  // namespace bulkhead::bench
