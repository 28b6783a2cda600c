#include <fmt/core.h>

#include <cmath>

#include "bench/report.h"

namespace evfs::bench {
namespace {

// A chart with a line for each row, and a series of points for each place.
class Chart {
 public:
  void AddLine(const std::string& label) {
    labels_ += fmt::format("{}'{}' {}", lines_ == 0 ? "" : ", ", label, lines_);
    ++lines_;
  }
  // `values` are the columns after the line's own.
  void AddPoint(const std::string& place, const std::string& values) {
    series_[place] += fmt::format("{} {}\n", lines_ - 1, values);
  }

  // `style` is gnuplot's, with a field for an offset that keeps the series apart.
  void Write(const std::string& path, const std::string& axis, const std::string& style) const {
    if (lines_ == 0) return;
    std::string script = fmt::format(
        "set terminal svg size 820,{} font 'sans,12' noenhanced background 'white'\n"
        "set output '{}'\nset logscale x\nset grid xtics ytics lc '#cccccc'\nset key above\n"
        "set bars 0\nset yrange [{}-0.4:-0.6]\nset ytics ({}) scale 0\n{}\n",
        110 + 22 * lines_, path, lines_, labels_, axis);
    std::string plots;
    int number = 0;
    for (const auto& [place, points] : series_) {
      script += fmt::format("$s{} << END\n{}END\n", ++number, points);
      const double offset = 0.25 * (number - 0.5 * static_cast<double>(series_.size() + 1));
      plots += fmt::format("{} $s{} {} lt {} pt 7 ps 0.6 title '{}'", number == 1 ? "plot" : ",",
                           number, fmt::format(fmt::runtime(style), offset), number, place);
    }
    test::WriteFile(path + ".gp", script + plots + "\n");
    Checked(test::Execute({{"gnuplot", path + ".gp"}}));
  }

 private:
  int lines_ = 0;
  std::string labels_;
  std::map<std::string, std::string> series_;
};

}  // namespace

void Plot(const std::vector<RowSummary>& rows, const std::string& folder) {
  Chart ratios;
  Chart latency;
  std::string first;
  for (const auto& [row, places] : rows) {
    if (row.goal.kind != Goal::Kind::kTimesFaster || row.name.ends_with("p99")) continue;
    first = places[0].place;
    const bool timed = row.unit == "ns" && !std::isnan(places[0].median.p50);
    ratios.AddLine(row.name);
    if (timed) latency.AddLine(row.name);
    for (const Summary& each : places) {
      if (each.is_evfs) ratios.AddPoint(each.place, fmt::format("{}", each.score));
      if (!timed || (!each.is_evfs && each.place != first)) continue;
      const Figure& figure = each.median;
      latency.AddPoint(each.place, fmt::format("{} {}", figure.p50 / 1000, figure.p99 / 1000));
    }
  }
  ratios.Write(folder + "/ratios.svg",
               "set xlabel 'times faster than " + first + "'\nset xrange [0.2:40]\n" +
                   "set xtics (0.25, 0.5, 1, 2, 4, 8, 16, 32)\n" +
                   "set arrow from 1, graph 0 to 1, graph 1 nohead",
               "using 2:($1+{}) with points");
  latency.Write(folder + "/latency.svg", "set xlabel 'microseconds per call, from p50 to p99'",
                "using 2:($1+{}):2:3 with xerrorbars");
}

}  // namespace evfs::bench
