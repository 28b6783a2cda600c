// A file system under measurement: a kernel folder, or an EvFS volume whose image is in one.
#pragma once

#include <string>

#include "tests/support/sandbox.h"

namespace evfs::bench {

class Place {
 public:
  // An empty `driver` gives the kernel's file system. Everything is made inside `parent`.
  Place(const std::string& driver, const std::string& parent);

  bool is_evfs() const { return !driver_.empty(); }
  // "ext4", "EvFS builtin".
  std::string name() const;
  // Where a case works.
  std::string folder() const;
  test::Sandbox& sandbox() { return sandbox_; }

  // Leaves an empty folder() with nothing waiting to be written; on EvFS, a running engine too.
  void Reset();

  // Runs a program that can see folder(), and returns its output. Throws if it fails.
  std::string Run(test::Arguments arguments) const;

 private:
  std::string driver_;
  test::Sandbox sandbox_;
};

// Returns the output, or throws if the command failed.
std::string Checked(const test::Outcome& outcome);

}  // namespace evfs::bench
