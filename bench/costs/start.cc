#include <algorithm>

#include "base/format.h"
#include "base/path.h"
#include "bench/commands.h"
#include "bench/costs/baseline.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

// No sandbox waits ready: each is made for the first message to a new name.
constexpr std::string_view kStartTopology = R"(
agents:
  starter: {run: [agentlink, send, operator, started], replicas: 0..1, files: []}
)";

// The kernel clears namespaces away in the background, which the next start should not pay for.
constexpr Duration kSettling{30};

// The same namespaces as a sandbox has, and the fewest mounts that a program can run with.
std::vector<std::string> BareBubblewrap() {
  std::vector<std::string> argv = {"bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev"};
  for (const char* folder : {"/usr", "/bin", "/lib", "/lib64"}) {
    std::error_code error;
    if (const fs::path target = fs::read_symlink(folder, error); !error) {
      argv.insert(argv.end(), {"--symlink", target, folder});
    } else {
      argv.insert(argv.end(), {"--ro-bind-try", folder, folder});
    }
  }
  argv.emplace_back("/bin/true");
  return argv;
}

Result<Clock::duration> StartInstance(TestBroker& test_broker, const std::string& instance) {
  const Clock::time_point start = Clock::now();
  BH_TRY(test_broker.Call(wire::Send{.to = instance}));
  BH_ASSIGN(const wire::Recv::Answer mail, test_broker.Call(wire::Recv{}));
  const Clock::duration taken = Clock::now() - start;
  const wire::Message& first = mail.messages.front();
  if (first.from != instance || first.body.bytes() != "started") {
    return Fail(Code::kFailed, "{} spoke in place of {}", first.from, instance);
  }
  BH_TRY(test_broker.Call(wire::Ack{{first.id}}));
  BH_TRY(test_broker.Call(wire::Stop{instance}));
  // A provider takes a while to destroy a box, which the next start should not pay for.
  BH_TRY(test_broker.Until("its box to go", [](const control::SessionInfo& session) {
    return std::ranges::none_of(session.agents,
                                [](const auto& agent) { return agent.box.has_value(); });
  }));
  return taken;
}

Result<int> Start(const cli::Arguments& arguments) {
  BH_ASSIGN(BaselineReport report, BaselineReport::Begin(arguments, 100));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  const SandboxSetup setup = SandboxSetup::Of(arguments);
  test_broker->Use(setup);
  BH_TRY(test_broker->Up(report.durability, kStartTopology));
  uint64_t number = 0;
  const Trial bare = [&]() -> Result<Clock::duration> {
    BH_TRY(test_broker->Pause(kSettling));
    return TimeProgram(BareBubblewrap());
  };
  const Trial ours = [&]() -> Result<Clock::duration> {
    BH_TRY(test_broker->Pause(kSettling));
    return StartInstance(*test_broker, Format("starter.n{}", ++number));
  };
  BH_ASSIGN(const std::vector<Latencies> times, Alternate(report.count, {bare, ours}));
  report.results = {BaselineTimes::Of(setup.sandbox ? "start, " + *setup.sandbox : "start",
                                      times[1], "bare bubblewrap", times[0])};
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

cli::Command StartCommand() {
  return {
      .name = "start",
      .summary = "Times a new sandbox, from the request to its agent's first message",
      .details = "It takes turns with bare bubblewrap running `true`.",
      .example = "bulkhead-bench start --count 500",
      .parameters = BaselineParameters("Starts of each (100)", {SandboxSetup::SandboxParameter(),
                                                                SandboxSetup::TemplateParameter()}),
      .run = Start};
}

}  // namespace bulkhead::bench
