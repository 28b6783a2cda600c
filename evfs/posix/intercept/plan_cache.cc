#include "evfs/posix/intercept/plan_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "evfs/base/text.h"
#include "evfs/shm/node.h"

namespace evfs::posix {
namespace {

// Change it with Site, or with how sites are found.
constexpr uint64_t kVersion = 1;
// A plan replaces any other whose key gives the same name, so the folder stays small.
constexpr uint64_t kNames = 4096;
constexpr const char* kFolder = "plans";

struct Header {
  uint64_t checksum;
  uint64_t failure_offset;
  uint64_t sites;
};

Text<32> NameOf(uint64_t key) { return Text<32>() << kFolder << "/" << key % kNames; }

uint64_t Checksum(uint64_t key, const Plan& plan) {
  uint64_t sum = shm::MixBits(key ^ plan.failure_offset);
  for (const Site& site : plan.sites) {
    for (const uint64_t word : std::bit_cast<std::array<uint64_t, sizeof(Site) / 8>>(site)) {
      sum = shm::MixBits(sum ^ word);
    }
  }
  return sum;
}

}  // namespace

PlanCache::PlanCache(KernelFd runtime_folder, WantedCalls wanted)
    : folder_(std::move(runtime_folder)), method_(kVersion) {
  for (long number = 0; number < kSyscallLimit; ++number) {
    method_ = method_ * 3 + static_cast<uint64_t>(wanted(number));
  }
}

uint64_t PlanCache::KeyOf(const struct stat& file) const {
  uint64_t key = method_;
  for (const uint64_t part : std::initializer_list<uint64_t>{
           file.st_dev, file.st_ino, static_cast<uint64_t>(file.st_size),
           static_cast<uint64_t>(file.st_ctim.tv_sec * kSecondNs + file.st_ctim.tv_nsec),
           static_cast<uint64_t>(file.st_mtim.tv_sec)}) {
    key = shm::MixBits(key ^ part);
  }
  return key;
}

std::optional<Plan> PlanCache::Find(const struct stat& file) const {
  const uint64_t key = KeyOf(file);
  const KernelFd fd(Kernel(SYS_openat, folder_.get(), NameOf(key).c_str(), O_RDONLY | O_CLOEXEC));
  Header header = {};
  if (Kernel(SYS_read, fd.get(), &header, sizeof(header)) != sizeof(header) ||
      header.sites > static_cast<uint64_t>(file.st_size)) {
    return std::nullopt;
  }
  Plan plan{.sites = {}, .failure_offset = header.failure_offset};
  if (!plan.sites.Resize(header.sites).ok()) return std::nullopt;
  if (header.sites != 0)
    Kernel(SYS_read, fd.get(), plan.sites.begin(), header.sites * sizeof(Site));
  if (Checksum(key, plan) != header.checksum) return std::nullopt;
  return plan;
}

void PlanCache::Keep(const struct stat& file, const Plan& plan) const {
  // A file that has just been written could change again within one tick of the clock.
  constexpr int64_t kSettledNs = 20 * kMillisecondNs;
  const int64_t age_ns = FileTimeNs() - (file.st_ctim.tv_sec * kSecondNs + file.st_ctim.tv_nsec);
  rlimit limit = {};
  Kernel(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  if (file.st_nlink == 0 || age_ns < kSettledNs || limit.rlim_cur != RLIM_INFINITY) return;
  const uint64_t key = KeyOf(file);
  Kernel(SYS_mkdirat, folder_.get(), kFolder, S_IRWXU);
  const KernelFd fd(Kernel(SYS_openat, folder_.get(), NameOf(key).c_str(),
                           O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  Header header = {Checksum(key, plan), plan.failure_offset, plan.sites.size()};
  const iovec pieces[] = {{&header, sizeof(header)},
                          {plan.sites.begin(), header.sites * sizeof(Site)}};
  Kernel(SYS_writev, fd.get(), &pieces, std::size(pieces));
}

}  // namespace evfs::posix
