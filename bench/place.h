// A file system under measurement: one of the kernel's, or an EvFS volume whose image is in one.
#pragma once

#include <string>

#include "tests/support/sandbox.h"

namespace evfs::bench {

class Place {
 public:
  // `kind` is a driver, "tmpfs", "loop-ext4", "loop-xfs", or empty for the file system of `parent`,
  // inside which all is made. Throws if it cannot be had. A loop device is mounted in a namespace
  // of this process's own.
  Place(const std::string& kind, const std::string& parent);
  ~Place();

  bool is_evfs() const { return kind_ == "builtin" || kind_ == "spdk"; }
  bool has_drive() const { return kind_ != "tmpfs"; }
  // "ext4", "EvFS builtin".
  std::string name() const;
  // Where a case works.
  std::string folder() const;
  test::Sandbox& sandbox() { return sandbox_; }

  // Leaves an empty folder() with nothing waiting to be written; on EvFS, a running engine too.
  // Meters measure this place from then on.
  void Reset();
  // For EvFS. Each may stop the engine.
  void SetCache(const std::string& size);
  void Remake();
  double EngineResidentBytes() const;

  // Runs a program that can see folder(), and returns its output. Throws if it fails.
  std::string Run(test::Arguments arguments) const;

 private:
  void MountLoop();

  std::string kind_;
  test::Sandbox sandbox_;
};

// Returns the output, or throws if the command failed.
std::string Checked(const test::Outcome& outcome);

}  // namespace evfs::bench
