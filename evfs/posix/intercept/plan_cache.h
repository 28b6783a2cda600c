// Making a plan reads all of a file's code, which a large program cannot wait for at each start. So
// plans are kept in the runtime folder. Losing or damaging one costs only that time.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "evfs/posix/intercept/plan.h"

namespace evfs::posix {

class PlanCache {
 public:
  // It keeps nothing if the folder is invalid.
  PlanCache(KernelFd runtime_folder, WantedCalls wanted);

  std::optional<Plan> Find(const struct stat& file) const;
  void Keep(const struct stat& file, const Plan& plan) const;

 private:
  uint64_t KeyOf(const struct stat& file) const;

  KernelFd folder_;
  // Differs with the way that plans are made.
  uint64_t method_;
};

}  // namespace evfs::posix
