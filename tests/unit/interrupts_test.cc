#include "evfs/bdev/interrupts.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <fstream>

#include "evfs/base/unique_fd.h"

namespace evfs {
namespace {

// The processors, for a partition of a drive whose interrupts have these counts.
std::vector<int> Uninterrupted(const std::vector<std::string>& counts) {
  namespace fs = std::filesystem;
  std::string folder = testing::TempDir() + "evfs-sys-XXXXXX";
  EXPECT_NE(mkdtemp(folder.data()), nullptr);
  const fs::path root = folder;
  const fs::path controller = root / "sys/devices/pci/controller";
  fs::create_directories(controller / "block/drive/partition");
  fs::create_directories(root / "sys/dev/block");
  const UniqueFd file(open(root.c_str(), O_RDONLY));
  struct stat info = {};
  EXPECT_EQ(fstat(file.get(), &info), 0);
  fs::create_symlink(
      controller / "block/drive/partition",
      root / fmt::format("sys/dev/block/{}:{}", major(info.st_dev), minor(info.st_dev)));
  for (size_t irq = 0; irq < counts.size(); ++irq) {
    const std::string name = std::to_string(irq);
    fs::create_directories(controller / "msi_irqs" / name);
    fs::create_directories(root / "sys/kernel/irq" / name);
    std::ofstream(root / "sys/kernel/irq" / name / "per_cpu_count") << counts[irq] << '\n';
  }
  const cpu_set_t set = UninterruptedProcessors(file.get(), root);
  fs::remove_all(root);
  std::vector<int> processors;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) processors.push_back(cpu);
  }
  return processors;
}

TEST(InterruptsTest, AProcessorIsFarOnlyIfOthersTakeAllOfTheDrivesInterrupts) {
  EXPECT_THAT(Uninterrupted({"0,0,0,0", "0,71,0,0", "0,0,0,9"}), testing::ElementsAre(0, 2));
  EXPECT_THAT(Uninterrupted({"5,0", "0,5"}), testing::IsEmpty());
  EXPECT_THAT(Uninterrupted({"0,0"}), testing::IsEmpty());
  EXPECT_THAT(Uninterrupted({"garbage"}), testing::IsEmpty());
  EXPECT_THAT(Uninterrupted({}), testing::IsEmpty());
}

}  // namespace
}  // namespace evfs
