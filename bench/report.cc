#include "bench/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/measure.h"

namespace evfs::bench {
namespace {

using Kind = Goal::Kind;

double MedianOf(const Samples& samples, double Figure::* part = &Figure::value) {
  if (std::isnan(samples[0].*part)) return kNoFigure;
  std::vector<double> values;
  for (const Figure& sample : samples) values.push_back(sample.*part);
  return Median(values);
}

// Only figures of the same round are compared, since the machine drifts.
double Score(Kind kind, const Samples& first, Samples samples) {
  if (kind == Kind::kAtMost) return MedianOf(samples);
  if (first.empty()) return kNoFigure;
  for (size_t round = 0; round < samples.size(); ++round) {
    double& cost = samples[round].value;
    const double theirs = first[round].value;
    if (kind == Kind::kAdds) {
      cost -= theirs;
    } else {
      cost = kind == Kind::kTimesAsMuch ? cost / theirs : theirs / cost;
    }
  }
  return MedianOf(samples);
}

std::string Number(double value) {
  if (std::isnan(value)) return "";
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size >= 100 ? 0 : size >= 10 ? 1 : 2);
}

std::string ShowScore(Kind kind, double score) {
  if (std::isnan(score) || kind == Kind::kAtMost) return "";
  return kind == Kind::kAdds ? (score < 0 ? "" : "+") + Number(score) : Number(score) + "x";
}

std::string ShowGoal(Goal goal) {
  switch (goal.kind) {
    case Kind::kTimesFaster:
      return fmt::format("at least {} times faster", goal.value);
    case Kind::kTimesAsMuch:
      return fmt::format("at most {} times as much", goal.value);
    case Kind::kAdds:
      return fmt::format("at most {} more", goal.value);
    case Kind::kAtMost:
      return fmt::format("at most {:.3g}", goal.value);
    default:
      return "";
  }
}

constexpr const char* kColumns = "  {:14}{:>9} {:20}{:>8}{:>9}{:>9}{:>9}{:>9}  {}";

}  // namespace

RowSummary Summarise(const Row& row, std::vector<Summary> places,
                     const std::vector<Samples>& samples) {
  RowSummary result{row, {}};
  const auto [kind, limit] = row.goal;
  for (size_t index = 0; index < places.size(); ++index) {
    if (samples[index].empty() || std::isnan(samples[index][0].value)) continue;
    Summary& summary = result.places.emplace_back(std::move(places[index]));
    for (const auto part :
         {&Figure::value, &Figure::p50, &Figure::p99, &Figure::p999, &Figure::cpu}) {
      summary.median.*part = MedianOf(samples[index], part);
    }
    const auto [least, most] = std::ranges::minmax(samples[index], {}, &Figure::value);
    summary.least = least.value;
    summary.most = most.value;
    if (index != 0) summary.score = Score(kind, samples[0], samples[index]);
    if (kind == Kind::kNone || !summary.is_evfs) continue;
    summary.met = kind == Kind::kTimesFaster ? summary.score >= limit : summary.score <= limit;
  }
  return result;
}

std::string TableHeading(const std::string& first_place) {
  return fmt::format(
             "A ratio is how many times faster than {}, unless the goal says otherwise.\n\n",
             first_place) +
         fmt::format(kColumns, "", "median", "(least-most)", "ratio", "p50", "p99", "p99.9", "CPU",
                     "goal\n");
}

std::string TableLines(const RowSummary& summary) {
  const Row& row = summary.row;
  const std::string goal = ShowGoal(row.goal);
  std::string text =
      fmt::format("{} ({}){}{}\n", row.name, row.unit, goal.empty() ? "" : ": ", goal);
  for (const Summary& each : summary.places) {
    const Figure& median = each.median;
    const char* const verdict = !each.met ? "" : *each.met ? "met" : "MISSED";
    text += fmt::format(kColumns, each.place, Number(median.value),
                        fmt::format("({}-{})", Number(each.least), Number(each.most)),
                        ShowScore(row.goal.kind, each.score), Number(median.p50),
                        Number(median.p99), Number(median.p999), Number(median.cpu), verdict);
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string ToJson(const std::vector<RowSummary>& rows) {
  auto all = nlohmann::ordered_json::array();
  for (const auto& [row, places] : rows) {
    auto& entry = all.emplace_back();
    entry = {{"name", row.name}, {"unit", row.unit}, {"goal", ShowGoal(row.goal)}};
    for (const Summary& each : places) {
      const Figure& median = each.median;
      auto& figures = entry["places"][each.place];
      figures = {{"median", median.value}, {"least", each.least}, {"most", each.most},
                 {"score", each.score},    {"p50", median.p50},   {"p99", median.p99},
                 {"p99.9", median.p999},   {"cpu", median.cpu}};
      if (each.met) figures["met"] = *each.met;
    }
  }
  return all.dump(2) + "\n";
}

}  // namespace evfs::bench
