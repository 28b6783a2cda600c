#include "evfs/bdev/interrupts.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <fstream>

namespace evfs {

cpu_set_t UninterruptedProcessors(int fd, const std::filesystem::path& root) {
  namespace fs = std::filesystem;
  cpu_set_t all{};
  cpu_set_t interrupted{};
  struct stat info;
  if (fstat(fd, &info) != 0) return {};
  const dev_t number = S_ISBLK(info.st_mode) ? info.st_rdev : info.st_dev;
  std::error_code error;
  fs::path device =
      fs::canonical(root / fmt::format("sys/dev/block/{}:{}", major(number), minor(number)), error);
  while (device.has_relative_path() && !fs::exists(device / "msi_irqs", error)) {
    device = device.parent_path();
  }
  if (!device.has_relative_path()) return {};
  for (const auto& irq : fs::directory_iterator(device / "msi_irqs", error)) {
    std::ifstream counts(root / "sys/kernel/irq" / irq.path().filename() / "per_cpu_count");
    uint64_t count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && counts >> count; ++cpu, counts.ignore()) {
      CPU_SET(cpu, &all);
      if (count != 0) CPU_SET(cpu, &interrupted);
    }
  }
  if (CPU_COUNT(&interrupted) == 0) return {};
  CPU_XOR(&all, &all, &interrupted);
  return all;
}

}  // namespace evfs
