#include "bench/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace evfs::bench {
namespace {

constexpr int kNameWidth = 42;
constexpr int kFigureWidth = 24;
constexpr int kScoreWidth = 10;

double Median(Samples samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

std::string Number(double value) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size >= 100 ? 0 : size >= 10 ? 1 : 2);
}

std::string MedianAndRange(const Samples& samples) {
  if (samples.empty()) return "-";
  const auto [least, most] = std::ranges::minmax(samples);
  return fmt::format("{} ({}-{})", Number(Median(samples)), Number(least), Number(most));
}

// In the goal's terms. Only figures of the same round are compared, since the machine drifts.
double Score(Goal::Kind kind, const Samples& kernel, Samples evfs) {
  for (size_t round = 0; round < kernel.size(); ++round) {
    double& figure = evfs[round];
    if (kind == Goal::Kind::kAdds) {
      figure -= kernel[round];
    } else if (kind == Goal::Kind::kTimesAsMuch) {
      figure /= kernel[round];
    } else if (kind != Goal::Kind::kAtMost) {
      figure = kernel[round] / figure;
    }
  }
  return Median(evfs);
}

std::string ShowScore(Goal::Kind kind, double score) {
  if (kind == Goal::Kind::kAdds) return (score < 0 ? "" : "+") + Number(score);
  return Number(score) + (kind == Goal::Kind::kAtMost ? "" : "x");
}

}  // namespace

Report::Report(const std::vector<std::string>& places) {
  fmt::print(
      "Median (least-most) of the rounds. A ratio is how many times faster EvFS is than {},\n"
      "except for space, where it is how many times as much EvFS takes.\n\n",
      places[0]);
  fmt::print("{:{}}{:{}}", "", kNameWidth, places[0], kFigureWidth);
  for (size_t i = 1; i < places.size(); ++i)
    fmt::print("{:{}}", places[i], kFigureWidth + kScoreWidth);
  fmt::print("goal\n");
}

void Report::Add(const Row& row, const std::vector<Samples>& samples) {
  const auto [kind, limit] = row.goal;
  const bool at_least = kind == Goal::Kind::kTimesFaster;
  const Samples& kernel = samples[0];
  fmt::print("{:{}}{:{}}", row.name + ", " + row.unit, kNameWidth, MedianAndRange(kernel),
             kFigureWidth);
  bool met = true;
  for (size_t i = 1; i < samples.size(); ++i) {
    const double score = Score(kind, kernel, samples[i]);
    met = met && (at_least ? score >= limit : score <= limit);
    fmt::print("{:{}}{:{}}", MedianAndRange(samples[i]), kFigureWidth,
               kernel.empty() ? "" : ShowScore(kind, score), kScoreWidth);
  }
  if (kind != Goal::Kind::kNone) {
    ++(met ? goals_met_ : goals_missed_);
    fmt::print("{} {} {}", at_least ? ">=" : "<=", ShowScore(kind, limit), met ? "met" : "MISSED");
  }
  fmt::print("\n");
  fflush(stdout);
}

bool Report::Finish() const {
  fmt::print("\n{} goals met, {} missed\n", goals_met_, goals_missed_);
  return goals_missed_ == 0;
}

}  // namespace evfs::bench
