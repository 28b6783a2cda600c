#include "evfs/bdev/pcie_access.h"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "evfs/base/log.h"

namespace evfs {
namespace {

constexpr char kNvmeClass[] = "0x010802";
constexpr uint64_t kHugePageBytes = 2 * kMiB;

template <typename T>
T ReadValue(const std::string& path) {
  T value{};
  std::ifstream(path) >> value;
  return value;
}

// The last part of where a link leads. Empty if there is no link.
std::string LinkName(const std::string& path) {
  std::error_code error;
  return std::filesystem::read_symlink(path, error).filename();
}

Status CheckIommuAccess(const DeviceName& name, const std::string& group_path) {
  if (access(group_path.c_str(), R_OK | W_OK) != 0) {
    return Fail(EACCES, "{}: cannot open {}; make this user its owner", name.text, group_path);
  }
  rlimit limit{};
  if (geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < kSpdkHeapBytes) {
    return Fail(ENOMEM, "{} needs {}M of locked memory but the limit is {}M; raise 'ulimit -l'",
                name.text, kSpdkHeapBytes / kMiB, limit.rlim_cur / kMiB);
  }
  return {};
}

Status CheckPhysicalAccess(const DeviceName& name, const std::string& root) {
  const auto free_pages =
      ReadValue<uint64_t>(root + "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
  if (free_pages * kHugePageBytes < kSpdkHeapBytes) {
    return Fail(ENOMEM,
                "{} has no IOMMU, so it needs {} free huge pages but there are {}; raise the "
                "vm.nr_hugepages sysctl",
                name.text, kSpdkHeapBytes / kHugePageBytes, free_pages);
  }
  std::string mounts;
  std::getline(std::ifstream(root + "/proc/mounts"), mounts, '\0');
  if (mounts.find(" hugetlbfs ") == std::string::npos) {
    return Fail(ENOENT,
                "{} has no IOMMU, so it needs huge pages; mount hugetlbfs on /dev/hugepages",
                name.text);
  }
  if (geteuid() == 0) return {};
  return Fail(EACCES, "{} has no IOMMU, so only root can use it; turn the IOMMU on, or be root",
              name.text);
}

}  // namespace

Result<PcieAccess> InspectPcieDrive(const DeviceName& name, const std::string& root) {
  const std::string folder = root + "/sys/bus/pci/devices/" + name.target;
  const auto device_class = ReadValue<std::string>(folder + "/class");
  if (device_class != kNvmeClass) {
    return Fail(
        ENODEV, "{}: {}; find the drive's address with 'lspci -D'", name.text,
        device_class.empty() ? "there is no such PCI device" : "that is no NVMe controller");
  }
  const std::string driver = LinkName(folder + "/driver");
  if (driver != "vfio-pci" && driver != "uio_pci_generic" && driver != "igb_uio") {
    return Fail(
        EBUSY, "{} is {}; bind it to vfio-pci with SPDK's scripts/setup.sh{}", name.text,
        driver.empty() ? "bound to no driver" : "held by the kernel's " + driver + " driver",
        driver == "nvme" ? ", or name its block device instead" : "");
  }
  const std::string group = LinkName(folder + "/iommu_group");
  const bool iommu = driver == "vfio-pci" && !group.empty() &&
                     ReadValue<std::string>(folder + "/iommu_group/name") != "vfio-noiommu";
  TRY(iommu ? CheckIommuAccess(name, root + "/dev/vfio/" + group)
            : CheckPhysicalAccess(name, root));
  return PcieAccess{iommu};
}

}  // namespace evfs
