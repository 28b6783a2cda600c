// What was measured, and how it compares.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/case.h"

namespace evfs::bench {

// One row's figures in one place, in the order of the rounds. Empty if it was not measured there.
using Samples = std::vector<Figure>;

struct Summary {
  std::string place;
  bool is_evfs = false;
  // Each part is the median of the rounds.
  Figure median;
  double least = 0;
  double most = 0;
  // In the goal's terms, or else how many times faster than the first place.
  double score = kNoFigure;
  std::optional<bool> met;
};

struct RowSummary {
  Row row;
  std::vector<Summary> places;
};

// `samples` has an entry for each of `places`, whose names and kinds are filled in. The others are
// compared with the first.
RowSummary Summarise(const Row& row, std::vector<Summary> places,
                     const std::vector<Samples>& samples);

std::string TableHeading(const std::string& first_place);
std::string TableLines(const RowSummary& summary);
std::string ToJson(const std::vector<RowSummary>& rows);
// Writes ratios.svg and latency.svg, with gnuplot.
void Plot(const std::vector<RowSummary>& rows, const std::string& folder);

}  // namespace evfs::bench
