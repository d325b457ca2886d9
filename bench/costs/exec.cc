#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "agentlink/supervisor/processes.h"
#include "base/format.h"
#include "bench/commands.h"
#include "bench/costs/baseline.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "bench/test_broker.h"
#include "protocol/control/sandbox_calls.h"

namespace bulkhead::bench {
namespace {

constexpr std::string_view kExecTopology = R"(
agents:
  idle: {{files: []}}
  typist:
    run: [./bulkhead-bench, agent, typist]
    files: [bulkhead-bench, {}]
queues: [sent]
links: [typist -> sent]
)";

// The empty program is beside this one in a build, and in a private folder once installed.
std::string_view EmptyProgram() {
  std::error_code error;
  return exists(ProgramFolder() / "bulkhead-bench-empty", error)
             ? "bulkhead-bench-empty"
             : "../lib/bulkhead/bulkhead-bench-empty";
}

struct ShellLine {
  std::string text;

  BH_FIELDS(text)
};

struct LineTime {
  int64_t nanoseconds = 0;

  BH_FIELDS(nanoseconds)
};

// Types each line into one shell that lasts, and times it until the shell prints its exit code.
Result<void> PlayTypist(agentlink::Client& client) {
  BH_ASSIGN(const supervisor::ChildProcess shell, supervisor::StartChild({"sh"}));
  const int keys = shell.pipes[STDIN_FILENO].get();
  const int screen = shell.pipes[STDOUT_FILENO].get();
  fcntl(screen, F_SETFL, 0);
  return TakeOrders<ShellLine>(client, [&](auto&, const ShellLine& line) -> Result<LineTime> {
    const std::string typed = line.text + " >/dev/null 2>&1; echo $?\n";
    std::array<char, 8> code{};
    const Clock::time_point start = Clock::now();
    BH_TRY(WriteAll(keys, typed));
    const ssize_t length = read(screen, code.data(), code.size());
    const Clock::duration taken = Clock::now() - start;
    if (length != 2 || code[0] != '0') return Fail(Code::kFailed, "`{}` failed", line.text);
    return LineTime{taken.count()};
  });
}

Result<Clock::duration> Type(TestBroker& test_broker, std::string line) {
  BH_ASSIGN(const LineTime time,
            test_broker.GiveAndCollect<LineTime>("typist", ShellLine{std::move(line)}));
  return Clock::duration(time.nanoseconds);
}

Result<void> ExpectQueued(TestBroker& test_broker, uint64_t count) {
  BH_ASSIGN(const control::SessionInfo session, test_broker.Session());
  for (const control::MailboxInfo& mailbox : session.mailboxes) {
    if (mailbox.name == "sent" && mailbox.mail == count) return {};
  }
  return Fail(Code::kFailed, "the queue does not hold the {} messages that were sent", count);
}

Result<Clock::duration> ExecTrue(TestBroker& test_broker) {
  const Clock::time_point start = Clock::now();
  BH_ASSIGN(const auto begun,
            test_broker.Call(control::Exec{.agent = "idle", .argv = {{"/bin/true"}}}));
  BH_ASSIGN(const auto ended, test_broker.Call(control::ExecRead{begun.exec}));
  if (ended.exit_code != 0) return Error{Code::kFailed, "`true` failed: " + ended.err.data};
  return Clock::now() - start;
}

Result<int> Exec(const cli::Arguments& arguments) {
  BH_ASSIGN(BaselineReport report, BaselineReport::Begin(arguments, 1000));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_TRY(test_broker->Up(report.durability, Format(kExecTopology, EmptyProgram())));
  BH_ASSIGN(const std::vector<Latencies> execs,
            Alternate(report.count, {[] { return TimeProgram({"/bin/true"}); },
                                     [&] { return ExecTrue(*test_broker); }}));
  uint64_t sent = 0;
  const Trial empty = [&] { return Type(*test_broker, "./bulkhead-bench-empty"); };
  const Trial send = [&] { return Type(*test_broker, Format("agentlink send sent {}", ++sent)); };
  BH_ASSIGN(const std::vector<Latencies> lines, Alternate(report.count, {empty, send}));
  BH_TRY(ExpectQueued(*test_broker, sent));
  report.results = {
      BaselineTimes::Of("exec true", execs[1], "a local spawn", execs[0]),
      BaselineTimes::Of("agentlink send", lines[1], "an empty static program", lines[0])};
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

std::vector<Role> ExecRoles() { return {{"typist", PlayTypist}}; }

cli::Command ExecCommand() {
  return {.name = "exec",
          .summary = "Times `true` in a live sandbox, and `agentlink send` from a shell",
          .details = "They take turns with a local spawn, and with an empty static program.",
          .example = "bulkhead-bench exec --json",
          .parameters = BaselineParameters("Runs of each (1000)"),
          .run = Exec};
}

}  // namespace bulkhead::bench
