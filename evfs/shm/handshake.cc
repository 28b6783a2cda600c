#include "evfs/shm/handshake.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <string_view>

namespace evfs::shm {
namespace {

// Builds a terminated string in a fixed buffer.
class Text {
 public:
  explicit Text(std::span<char> buffer) : rest_(buffer) {}

  Text& Add(std::string_view piece) {
    fits_ = fits_ && piece.size() < rest_.size();
    if (fits_) {
      rest_ = rest_.subspan(piece.copy(rest_.data(), piece.size()));
      rest_[0] = '\0';
    }
    return *this;
  }
  Text& Add(uint64_t number) {
    std::array<char, 20> digits{};
    return Add({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
  }
  bool fits() const { return fits_; }

 private:
  std::span<char> rest_;
  bool fits_ = true;
};

// FNV-1a.
uint64_t Hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

// A configuration file is known by its folder and its name, so that an editor may replace it.
int HashConfiguration(std::string_view path, StatFunction stat_function, uint64_t& hash) {
  const size_t name_start = path.rfind('/') + 1;
  std::array<char, 1024> folder{};
  if (!Text(folder).Add({path.data(), name_start}).Add(".").fits()) return ENAMETOOLONG;
  struct stat about{};
  if (const int error = stat_function(folder.data(), &about); error != 0) return error;
  path.remove_prefix(name_start);
  Text(folder).Add("/").Add(about.st_dev).Add("/").Add(about.st_ino).Add("/");
  hash = Hash(path, Hash(folder.data(), hash));
  return 0;
}

}  // namespace

bool RuntimeFolder(const char* configured, uid_t user, std::span<char> folder) {
  if (configured != nullptr && configured[0] != '\0') return Text(folder).Add(configured).fits();
  // Not XDG_RUNTIME_DIR: a login shell, cron and sudo must all find the same engine.
  return Text(folder).Add("/tmp/evfs-").Add(user).fits();
}

bool SocketAddress(const char* folder, const struct stat& device, sockaddr_un& address) {
  address = {};
  address.sun_family = AF_UNIX;
  Text path(address.sun_path);
  path.Add(folder);
  if (S_ISBLK(device.st_mode)) {
    path.Add("/block-").Add(device.st_rdev);
  } else if (S_ISCHR(device.st_mode)) {
    path.Add("/dax-").Add(device.st_rdev);
  } else {
    path.Add("/file-").Add(device.st_dev).Add("-").Add(device.st_ino);
  }
  return path.Add(".sock").fits();
}

int DeviceSocketAddress(const char* folder, const char* device, const char* spdk_conf,
                        StatFunction stat_function, sockaddr_un& address) {
  constexpr std::string_view kPmem = "pmem:";
  const std::string_view name = device;
  if (!name.starts_with("nvme:") && !name.starts_with("bdev:")) {
    struct stat about{};
    const int error = stat_function(device + (name.starts_with(kPmem) ? kPmem.size() : 0), &about);
    if (error != 0) return error;
    return SocketAddress(folder, about, address) ? 0 : ENAMETOOLONG;
  }
  uint64_t hash = Hash(name);
  if (name.starts_with("bdev:") && spdk_conf != nullptr && spdk_conf[0] != '\0') {
    if (const int error = HashConfiguration(spdk_conf, stat_function, hash)) return error;
  }
  address = {};
  address.sun_family = AF_UNIX;
  Text path(address.sun_path);
  return path.Add(folder).Add("/spdk-").Add(hash).Add(".sock").fits() ? 0 : ENAMETOOLONG;
}

}  // namespace evfs::shm
