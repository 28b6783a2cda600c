// The table of results.
#pragma once

#include <string>
#include <vector>

#include "bench/case.h"

namespace evfs::bench {

// One row's figures in one place, in the order of the rounds. Empty if it was not measured there.
using Samples = std::vector<double>;

class Report {
 public:
  // Prints the heading. The first place is the kernel's, with which the others are compared.
  explicit Report(const std::vector<std::string>& places);

  // Prints a line. `samples` has an entry for each place.
  void Add(const Row& row, const std::vector<Samples>& samples);
  // Prints the closing line, and returns whether every goal was met.
  bool Finish() const;

 private:
  int goals_met_ = 0;
  int goals_missed_ = 0;
};

}  // namespace evfs::bench
