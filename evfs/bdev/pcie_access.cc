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

Status CheckController(const DeviceName& name, const std::string& folder) {
  const auto device_class = ReadValue<std::string>(folder + "/class");
  if (device_class == kNvmeClass) return {};
  return Fail(ENODEV, "{}: {}; find the drive's address with 'lspci -D'", name.text,
              device_class.empty() ? "there is no such PCI device" : "that is no NVMe controller");
}

Status CheckBinding(const DeviceName& name, const std::string& driver) {
  if (driver == "vfio-pci" || driver == "uio_pci_generic" || driver == "igb_uio") return {};
  return Fail(EBUSY, "{} is {}; bind it to vfio-pci with SPDK's scripts/setup.sh{}", name.text,
              driver.empty() ? "bound to no driver" : "held by the kernel's " + driver + " driver",
              driver == "nvme" ? ", or name its block device instead" : "");
}

Status CheckGroupAccess(const DeviceName& name, const std::string& group_path) {
  if (access(group_path.c_str(), R_OK | W_OK) == 0) return {};
  return Fail(EACCES, "{}: cannot open {}; make this user its owner", name.text, group_path);
}

Status CheckLockedMemory(const DeviceName& name) {
  rlimit limit{};
  if (geteuid() == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur >= kSpdkHeapBytes) {
    return {};
  }
  return Fail(ENOMEM, "{} needs {}M of locked memory but the limit is {}M; raise 'ulimit -l'",
              name.text, kSpdkHeapBytes / kMiB, limit.rlim_cur / kMiB);
}

Status CheckHugePages(const DeviceName& name, const std::string& root) {
  const auto free_pages =
      ReadValue<uint64_t>(root + "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
  if (free_pages * kHugePageBytes >= kSpdkHeapBytes) return {};
  return Fail(ENOMEM,
              "{} has no IOMMU, so it needs {} free huge pages but there are {}; raise the "
              "vm.nr_hugepages sysctl",
              name.text, kSpdkHeapBytes / kHugePageBytes, free_pages);
}

Status CheckHugetlbfs(const DeviceName& name, const std::string& root) {
  std::string mounts;
  std::getline(std::ifstream(root + "/proc/mounts"), mounts, '\0');
  if (mounts.find(" hugetlbfs ") != std::string::npos) return {};
  return Fail(ENOENT, "{} has no IOMMU, so it needs huge pages; mount hugetlbfs on /dev/hugepages",
              name.text);
}

Status CheckRoot(const DeviceName& name) {
  if (geteuid() == 0) return {};
  return Fail(EACCES, "{} has no IOMMU, so only root can use it; turn the IOMMU on, or be root",
              name.text);
}

}  // namespace

PcieAccess ListPcieNeeds(const DeviceName& name, const std::string& root) {
  const std::string folder = root + "/sys/bus/pci/devices/" + name.target;
  PcieAccess access;
  std::vector<PcieNeed>& needs = access.needs;
  needs.push_back({CheckController(name, folder), "it is an NVMe controller"});
  if (!needs.back().status.ok()) return access;
  const std::string driver = LinkName(folder + "/driver");
  needs.push_back({CheckBinding(name, driver), "it is bound to " + driver});
  const bool bound = needs.back().status.ok();

  // A drive that is not bound yet is judged as it would be under vfio-pci.
  const std::string group = LinkName(folder + "/iommu_group");
  access.iommu = (driver == "vfio-pci" || !bound) && !group.empty() &&
                 ReadValue<std::string>(folder + "/iommu_group/name") != "vfio-noiommu";
  if (access.iommu) {
    const std::string path = root + "/dev/vfio/" + group;
    if (bound) needs.push_back({CheckGroupAccess(name, path), "this user can open " + path});
    needs.push_back({CheckLockedMemory(name), "enough memory may be locked"});
  } else {
    needs.push_back({CheckHugePages(name, root), "enough huge pages are free"});
    needs.push_back({CheckHugetlbfs(name, root), "hugetlbfs is mounted"});
    needs.push_back({CheckRoot(name), "this user is root"});
  }
  return access;
}

Result<PcieAccess> InspectPcieDrive(const DeviceName& name, const std::string& root) {
  PcieAccess access = ListPcieNeeds(name, root);
  for (const PcieNeed& need : access.needs) TRY(need.status);
  return access;
}

}  // namespace evfs
