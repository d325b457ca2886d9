#include "base/format.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

// The agent checks which root it has, in the same way on both.
constexpr std::string_view kTemplateTopology = R"(
templates:
  large:
    setup:
      - mkdir -p /opt/data && head -c {} /dev/urandom | split -a 5 -b 64K - /opt/data/
agents:
  starter:
    files: []
    template: {}
    run: test {} -s /opt/data/aaaaa && exec agentlink send operator started
)";

struct TemplateReport {
  std::string ToString() const {
    return Format(
        "{} starts of each in turn, from `up` to the agent's first message\n\n"
        "from host:     p50 {:.2f} ms\nfrom template: p50 {:.2f} ms, {:.2f} x host\n"
        "baking its {} took {:.2f} s\n",
        count, host_ms, template_ms, ratio, FormatSize(template_bytes), bake_s);
  }

  uint64_t count = 0;
  uint64_t template_bytes = 0;
  double bake_s = 0;
  double host_ms = 0;
  double template_ms = 0;
  double ratio = 0;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(count, template_bytes, bake_s, host_ms, template_ms, ratio, machine)
};

Result<int> Template(const cli::Arguments& arguments) {
  TemplateReport report;
  BH_ASSIGN(report.template_bytes, SizeOf(arguments, "1GiB"));
  BH_ASSIGN(report.count, NumberOf(arguments, "--count", 50, 1, 100'000));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  const std::string on_host = Format(kTemplateTopology, report.template_bytes, "host", "!");
  const std::string on_template = Format(kTemplateTopology, report.template_bytes, "large", "");
  BH_ASSIGN(const Clock::duration baked, test_broker->TimeUp(on_template, 1));
  report.bake_s = Seconds(baked);

  Latencies host;
  Latencies large;
  for (uint64_t i = 0; i < report.count; ++i) {
    BH_ASSIGN(const Clock::duration from_host, test_broker->TimeUp(on_host, 1));
    BH_ASSIGN(const Clock::duration from_template, test_broker->TimeUp(on_template, 1));
    host.Add(from_host);
    large.Add(from_template);
  }
  report.host_ms = Rounded(host.Percentile(50) / 1000);
  report.template_ms = Rounded(large.Percentile(50) / 1000);
  report.ratio = Rounded(large.Percentile(50) / host.Percentile(50));
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

cli::Command TemplateCommand() {
  return {.name = "template",
          .summary = "Times a start from a large template against a start from the host",
          .details = "Each start is a new session. The template is baked once, beforehand.",
          .example = "bulkhead-bench template --count 200",
          .parameters = {cli::Parameter::Option("--size", "SIZE", "Of the template (1GiB)"),
                         cli::Parameter::Option("--count", "N", "Starts of each kind (50)"),
                         JsonParameter()},
          .run = Template};
}

}  // namespace bulkhead::bench
