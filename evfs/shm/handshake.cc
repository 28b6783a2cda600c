#include "evfs/shm/handshake.h"

#include <sys/socket.h>

#include <array>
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
  } else {
    path.Add("/file-").Add(device.st_dev).Add("-").Add(device.st_ino);
  }
  return path.Add(".sock").fits();
}

}  // namespace evfs::shm
