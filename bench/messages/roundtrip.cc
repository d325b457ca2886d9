#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "base/path.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/messages/start_contenders.h"
#include "bench/messages/statistics.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

struct Curve {
  std::string name;
  bool dashed = false;
  const Histogram* latencies = nullptr;
};

// The edges of the plot within the picture.
constexpr double kLeft = 72;
constexpr double kRight = 590;
constexpr double kTop = 64;
constexpr double kBottom = 380;
constexpr double kLineHeight = 15;

// The percentile axis counts nines: 1 is p90, and 2 is p99.
double PercentAt(double nines) { return 100 - 100 * std::pow(10, -nines); }

struct Axes {
  double X(double at_nines) const { return kLeft + (kRight - kLeft) * at_nines / nines; }
  double Y(double us) const {
    return kBottom - (kBottom - kTop) * std::log(us / low_us) / std::log(high_us / low_us);
  }

  double nines = 1;
  double low_us = HUGE_VAL;
  double high_us = 0;
};

Axes AxesFor(const std::vector<Curve>& curves) {
  Axes axes;
  // It ends where about ten samples lie beyond.
  const auto samples = static_cast<double>(curves.front().latencies->count());
  axes.nines = std::clamp(std::floor(std::log10(samples)) - 1, 1.0, 5.0);
  for (const Curve& curve : curves) {
    axes.low_us = std::min(axes.low_us, curve.latencies->Microseconds(0) / 1.3);
    axes.high_us =
        std::max(axes.high_us, curve.latencies->Microseconds(PercentAt(axes.nines)) * 1.3);
  }
  return axes;
}

std::string Label(double x, double y, std::string_view attributes, std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : std::string(1, c);
  return Format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes, escaped);
}

std::string Grid(const Axes& axes) {
  std::string svg;
  for (int i = 0; i <= static_cast<int>(axes.nines); ++i) {
    const double nines = i == 0 ? std::log10(2) : i;
    svg += Format("<path d='M{:.1f} {}V{}' stroke='#ddd'/>\n", axes.X(nines), kTop, kBottom);
    svg += Label(axes.X(nines), kBottom + 18, "text-anchor='middle'",
                 Format("p{:g}", PercentAt(nines)));
  }
  for (int64_t decade = 1; static_cast<double>(decade) < axes.high_us; decade *= 10) {
    for (const int64_t step : {1, 2, 5}) {
      const auto us = static_cast<double>(decade * step);
      if (us < axes.low_us || us > axes.high_us) continue;
      svg += Format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, axes.Y(us), kRight);
      svg += Label(kLeft - 8, axes.Y(us) + 4, "text-anchor='end'",
                   us < 1000 ? Format("{:g} µs", us) : Format("{:g} ms", us / 1000));
    }
  }
  return svg;
}

std::string Stroke(const Curve& curve, size_t index) {
  constexpr std::array kColours{"#555555", "#0057b8", "#00a0c6", "#1a8a3c", "#c2185b",
                                "#d95f02", "#7b3fb5", "#a68a00", "#8c510a", "#000000"};
  return Format("fill='none' stroke='{}' stroke-width='{}'{}", kColours[index % kColours.size()],
                curve.dashed ? 1.5 : 2.5, curve.dashed ? " stroke-dasharray='6 3'" : "");
}

// An SVG of latency by percentile, both on logarithmic scales. There must be a curve.
std::string PlotLatencies(std::string_view title, std::string_view subtitle,
                          const std::vector<Curve>& curves) {
  constexpr int kSteps = 60;
  const Axes axes = AxesFor(curves);
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 416' width='860' height='416' "
      "font-family='sans-serif' font-size='12' fill='#222'>\n"
      "<rect width='860' height='416' fill='#fff'/>\n";
  svg += Label(kLeft, 26, "font-size='15' font-weight='bold'", title);
  svg += Label(kLeft, 46, "fill='#666'", subtitle) + Grid(axes);
  for (size_t i = 0; i < curves.size(); ++i) {
    std::string points;
    for (int step = 0; step <= kSteps; ++step) {
      const double nines = axes.nines * step / kSteps;
      const double us = curves[i].latencies->Microseconds(PercentAt(nines));
      points += Format("{:.1f},{:.1f} ", axes.X(nines), axes.Y(us));
    }
    const std::string stroke = Stroke(curves[i], i);
    svg += Format("<polyline {} points='{}'/>\n", stroke, points);
    const double y = kTop + 1.5 * kLineHeight * static_cast<double>(i + 1);
    svg += Format("<path {} d='M{} {}h24'/>\n", stroke, kRight + 16, y - 4);
    svg +=
        Label(kRight + 46, y, "",
              Format("{}, p50 {:.0f} µs", curves[i].name, curves[i].latencies->Microseconds(50)));
  }
  return svg + "</svg>\n";
}

// Round trips before it is the next contender's turn. Short turns share the machine's noise out.
constexpr uint64_t kTurn = 500;
// In an open loop a turn is a whole repeat, so that a queue can build; its times must fit a body.
constexpr uint64_t kLongestTurn = 100'000;

struct ContenderResult : ContenderInfo, Percentiles {
  double cpu_us = 0;  // For each round trip, in all three processes.
  // Of its median to the floor's, and to each of these peers' where it matches the durability.
  std::optional<double> ratio;
  std::optional<double> redis_ratio;
  std::optional<double> jetstream_ratio;

  BH_FIELDS(name, peer, keeps, about, p50_us, p50_us_range, p99_us, p99_us_range, p999_us,
            p999_us_range, cpu_us, ratio, redis_ratio, jetstream_ratio)
};

struct RoundtripReport {
  std::string Workload() const {
    return Format("{} x {} asks, {}{}", conditions.repeats, count,
                  rate != 0 ? Format("{} due each second", rate) : "one after another",
                  after != 0 ? Format(", after {} of Bulkhead's", after) : "");
  }

  std::string ToString() const {
    std::string text =
        Format("{}\n{}\n\n{:11}{}{:>7}{:>9}{:>9}{:>13}\n", Workload(), conditions.ToString(), "",
               Percentiles::Heading(), "CPU us", "x floor", "x redis", "x jetstream");
    const auto cell = [](std::optional<double> ratio) {
      return ratio ? Format("{:.2f}", *ratio) : "-";
    };
    for (const ContenderResult& row : results) {
      text += Format("{:11}{}{:7.1f}{:>9}{:>9}{:>13}\n", row.name, row.ToString(), row.cpu_us,
                     cell(row.ratio), cell(row.redis_ratio), cell(row.jetstream_ratio));
    }
    return text + Legend({results.begin(), results.end()}, absent, conditions.durability);
  }

  Conditions conditions;
  uint64_t count = 0;  // In each repeat.
  uint64_t rate = 0;
  uint64_t after = 0;
  std::vector<ContenderResult> results;
  std::vector<Absent> absent;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(conditions, count, rate, after, results, absent, machine)
};

Result<ClientResult> TakeTurn(Contender& contender, const ClientOrder& order) {
  const Duration allowed = kHangTimeout + Duration(order.count * (order.rate != 0 ? 1000 : 100));
  BenchClient& asker = *contender.senders.front();
  BH_TRY(asker.Give(order));
  BH_ASSIGN(ClientResult outcome, asker.Collect(allowed));
  BH_ASSIGN(const int64_t middle, contender.middle->NanosecondsSinceLastRead());
  outcome.cpu_ns += middle;
  return outcome;
}

// A tenth as many round trips as will be timed. Bulkhead's clients first make those of --after.
Result<void> WarmUp(std::vector<Contender>& contenders, const RoundtripReport& report) {
  for (Contender& contender : contenders) {
    uint64_t left = report.count * report.conditions.repeats / 10 + 1;
    if (!contender.info.peer) left += report.after;
    while (left > 0) {
      const uint64_t count = std::min(left, kLongestTurn);
      left -= count;
      BH_TRY(TakeTurn(contender, {left, count, report.conditions.body_bytes}));
    }
  }
  return {};
}

Result<std::vector<PairTimes>> TimeContenders(std::vector<Contender>& contenders,
                                              const RoundtripReport& report) {
  std::vector<PairTimes> records(contenders.size());
  ClientOrder order{.size = report.conditions.body_bytes, .rate = report.rate};
  for (uint64_t repeat = 0; repeat < report.conditions.repeats; ++repeat) {
    for (uint64_t left = report.count; left > 0; left -= order.count, order.first += order.count) {
      order.count = std::min(left, report.rate != 0 ? kLongestTurn : kTurn);
      for (size_t i = 0; i < contenders.size(); ++i) {
        BH_ASSIGN(const ClientResult outcome, TakeTurn(contenders[i], order));
        records[i].Add(repeat, outcome);
      }
    }
  }
  return records;
}

std::vector<ContenderResult> Rank(const std::vector<Contender>& contenders,
                                  const std::vector<PairTimes>& records,
                                  std::string_view durability) {
  std::vector<ContenderResult> rows;
  rows.reserve(contenders.size());
  for (size_t i = 0; i < contenders.size(); ++i) {
    rows.push_back({contenders[i].info, records[i].Summary(), records[i].CpuMicroseconds()});
  }
  const auto over = [&](const ContenderResult& row,
                        std::string_view name) -> std::optional<double> {
    for (const ContenderResult& other : rows) {
      if (other.name != name || (name != "floor" && other.keeps != durability)) continue;
      return Rounded(row.p50_us / other.p50_us);
    }
    return std::nullopt;
  };
  for (ContenderResult& row : rows) {
    row.ratio = over(row, "floor");
    row.redis_ratio = over(row, "redis");
    row.jetstream_ratio = over(row, "jetstream");
  }
  return rows;
}

Result<void> Draw(const std::string& path, const RoundtripReport& report,
                  const std::vector<PairTimes>& records) {
  std::vector<Curve> curves;
  for (size_t i = 0; i < records.size(); ++i) {
    const ContenderResult& row = report.results[i];
    curves.push_back({row.peer ? row.name : "Bulkhead " + row.name, row.peer, &records[i].all()});
  }
  const std::string svg =
      PlotLatencies("A request and its reply: latency by percentile (lower is better)",
                    Format("{}; {}", report.Workload(), report.conditions.ToString()), curves);
  BH_ASSIGN(const Fd file, Open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  return WriteAll(file.get(), svg);
}

Result<fs::path> NodeModulesOf(const cli::Arguments& arguments,
                               const std::vector<std::string>& clients) {
  if (arguments.Has("--node-modules") != (std::ranges::count(clients, "typescript") > 0)) {
    return Error{Code::kInvalid, "--clients typescript and --node-modules go together"};
  }
  if (!arguments.Has("--node-modules")) return fs::path();
  std::error_code error;
  fs::path folder = fs::canonical(arguments.Text("--node-modules"), error);
  if (!error && fs::exists(folder / "bulkhead-agentlink", error)) return folder;
  return Error{Code::kInvalid,
               "--node-modules has no bulkhead-agentlink; see docs/reference/typescript.md"};
}

Result<int> Roundtrip(const cli::Arguments& arguments) {
  RoundtripReport report;
  BH_ASSIGN(report.conditions, Conditions::Set(arguments, !arguments.Has("--free")));
  const uint64_t usual = report.conditions.durability == "disk" ? 500 : 4000;
  BH_ASSIGN(report.count,
            NumberOf(arguments, "--count", report.conditions.Affordable(usual), 1, 10'000'000));
  BH_ASSIGN(report.rate, NumberOf(arguments, "--rate", 0, 1, 10'000'000));
  BH_ASSIGN(report.after, NumberOf(arguments, "--after", 0, 0, 1'000'000'000));
  BH_ASSIGN(const auto clients, NamesOf(arguments, "--clients", "direct,zmq",
                                        {"direct", "zmq", "python", "typescript"}));
  BH_ASSIGN(const fs::path node_modules, NodeModulesOf(arguments, clients));
  BH_ASSIGN(const auto peers, NamesOf(arguments, "--peers", "router,nats,redis,jetstream",
                                      {"router", "nats", "redis", "jetstream", "autogen"}));
  const std::optional<std::string> svg = arguments.Find("--svg");
  if (svg) BH_TRY(Open(*svg, O_WRONLY | O_CREAT, 0666));  // To fail now, and not at the end.

  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  test_broker->Use(report.conditions.setup);
  Contenders started;
  BH_TRY(AddPeers(*test_broker, {"floor"}, report.conditions, 0, started));
  if (started.contenders.empty()) return Error{Code::kFailed, started.absent.front().reason};
  BH_TRY(AddPairs(*test_broker, clients, report.conditions, node_modules, started));
  BH_TRY(AddPeers(*test_broker, peers, report.conditions, 0, started));
  report.absent = started.absent;

  BH_TRY(WarmUp(started.contenders, report));
  BH_ASSIGN(const std::vector<PairTimes> records, TimeContenders(started.contenders, report));
  report.results = Rank(started.contenders, records, report.conditions.durability);
  BH_TRY(PrintReport(arguments, report));
  if (svg) BH_TRY(Draw(*svg, report, records));
  return 0;
}

}  // namespace

cli::Command RoundtripCommand() {
  using cli::Parameter;
  return {
      .name = "roundtrip",
      .summary = "Times an ask and its reply between two sandboxes, beside the peers",
      .details =
          "All take turns with the floor: a loop that only copies bytes between two sockets.",
      .example =
          "bulkhead-bench roundtrip --svg latency.svg\n"
          "bulkhead-bench roundtrip --clients python --peers autogen --count 500",
      .parameters = WithConditions(
          {Parameter::Option("--count", "N", "Asks in each repeat (4000; under disk 500)"),
           Parameter::Option("--rate", "N", "Open loop: asks come due at N a second"),
           Parameter::Option("--after", "N", "Each of Bulkhead's clients first makes N asks"),
           Parameter::Option("--clients", "LIST", "Also python, typescript (direct,zmq)"),
           Parameter::Option("--node-modules", "DIR", "Where the TypeScript client is installed"),
           Parameter::Option("--peers", "LIST",
                             "Also autogen; or none (router,nats,redis,jetstream)"),
           Parameter::Flag("--free", "Do not pin everything to one core"),
           Parameter::Option("--svg", "FILE", "Draw latency by percentile")}),
      .run = Roundtrip};
}

}  // namespace bulkhead::bench
