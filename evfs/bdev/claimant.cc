#include "evfs/bdev/claimant.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <span>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/random.h"

namespace evfs {
namespace {

// "Ev", in the top bytes.
constexpr uint64_t kKeyMark = 0x4576;
constexpr int kKeyMarkShift = 48;

// Left empty if the file cannot be read.
void ReadWord(const char* path, std::span<char> out) {
  std::string word;
  std::ifstream(path) >> word;
  word.copy(out.data(), out.size());
}

// The kernel's number for a namespace, which no other has while that one lasts. 0 if it is unknown.
uint64_t NamespaceNumber(const char* path) {
  struct stat about = {};
  return stat(path, &about) == 0 ? about.st_ino : 0;
}

Result<UniqueFd> TakeName(uint64_t key) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format_to(&address.sun_path[1], "evfs-claim-{:016x}", key);
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (fd.valid() && bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) {
    return fd;
  }
  return Status(errno);
}

}  // namespace

std::string ClaimRecord::Holder() const {
  return fmt::format("process {} on host {:?}", pid,
                     std::string_view(host.data(), strnlen(host.data(), host.size())));
}

bool IsClaimKey(uint64_t key) { return key >> kKeyMarkShift == kKeyMark; }

Result<Claimant> Claimant::Create(uint64_t lock_id) {
  Claimant claimant;
  ClaimRecord& record = claimant.record_;
  record.key = kKeyMark << kKeyMarkShift | RandomId() >> (64 - kKeyMarkShift);
  gethostname(record.host.data(), record.host.size());
  ReadWord("/etc/machine-id", record.machine_id);
  ReadWord("/proc/sys/kernel/random/boot_id", record.boot_id);
  record.network_namespace = NamespaceNumber("/proc/self/ns/net");
  record.pid_namespace = NamespaceNumber("/proc/self/ns/pid");
  record.pid = getpid();
  record.lock_id = lock_id;
  TRY_ASSIGN(claimant.sign_of_life_, TakeName(record.key));
  return claimant;
}

const ClaimRecord& Claimant::Renew() {
  ++record_.renewals;
  record_.renewed_ns = ReadClockNs(CLOCK_REALTIME);
  return record_;
}

int64_t Claimant::KnownSilenceNs(const ClaimRecord& other) const {
  if (record_.boot_id[0] == '\0') return 0;
  if (other.boot_id == record_.boot_id) {
    const auto shares = [](uint64_t ours, uint64_t theirs) { return ours != 0 && ours == theirs; };
    const bool ended =
        shares(record_.lock_id, other.lock_id) ||
        (shares(record_.network_namespace, other.network_namespace) && TakeName(other.key).ok()) ||
        (shares(record_.pid_namespace, other.pid_namespace) &&
         kill(static_cast<pid_t>(other.pid), 0) != 0 && errno == ESRCH);
    return ended ? INT64_MAX : 0;
  }
  // A clone of this machine has its names too, but has renewed its claim since this one started.
  const int64_t uptime_ns = ReadClockNs(CLOCK_BOOTTIME);
  const bool ran_here = record_.machine_id[0] != '\0' && other.machine_id == record_.machine_id &&
                        other.host == record_.host;
  return ran_here && other.renewed_ns < ReadClockNs(CLOCK_REALTIME) - uptime_ns ? uptime_ns : 0;
}

}  // namespace evfs
