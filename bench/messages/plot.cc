#include "bench/messages/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/format.h"

namespace bulkhead::bench {
namespace {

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

}  // namespace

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

}  // namespace bulkhead::bench
