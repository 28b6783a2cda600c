#include "evfs/engine/control.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "evfs/base/log.h"
#include "evfs/base/units.h"
#include "evfs/engine/socket.h"

namespace evfs {
namespace {

constexpr size_t kMaxAnswerBytes = 128 * kKiB;

struct Answer {
  shm::Welcome welcome;
  std::string text;
};

Result<Answer> Exchange(const std::string& device, const shm::Hello& hello,
                        std::span<const int> fds = {},
                        const std::function<void()>& meanwhile = {}) {
  TRY_ASSIGN(const sockaddr_un address, engine::EngineAddress(device));
  const Status no_engine = Fail(ESRCH, "no engine is serving {}", device);
  const UniqueFd link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (TEMP_FAILURE_RETRY(
          connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address))) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) return no_engine;
    return Fail(errno, "cannot reach {}: {}; set EVFS_RUNTIME_DIR to another folder",
                address.sun_path, strerror(errno));
  }
  TRY_ASSIGN(const uid_t user, engine::PeerUser(link.get()));
  if (user != geteuid() && user != 0 && geteuid() != 0) {
    return Fail(EACCES, "{} belongs to user {}; set EVFS_RUNTIME_DIR to a folder of your own",
                address.sun_path, user);
  }

  // An engine that refuses has answered and gone, so the answer tells more than this result.
  engine::SendHello(link.get(), hello, fds);
  constexpr int kIntervalMs = 200;
  pollfd readable{.fd = link.get(), .events = POLLIN, .revents = 0};
  while (meanwhile && poll(&readable, 1, kIntervalMs) <= 0) meanwhile();
  std::string answer(kMaxAnswerBytes, '\0');
  const ssize_t bytes = TEMP_FAILURE_RETRY(recv(link.get(), answer.data(), answer.size(), 0));
  shm::Welcome welcome;
  if (bytes < static_cast<ssize_t>(offsetof(shm::Welcome, lock_owner))) return no_engine;
  std::memcpy(&welcome, answer.data(), sizeof(welcome));
  if (welcome.version != shm::kProtocolVersion && hello.kind != shm::HelloKind::kStop) {
    return Fail(EPROTO,
                "the engine for {0} is of version {1}, and this is {2}; run 'evfs stop {0}'",
                device, VersionText(welcome.version), VersionText(shm::kProtocolVersion));
  }
  answer.resize(bytes);
  answer.erase(0, sizeof(welcome));
  return Answer{welcome, std::move(answer)};
}

Status OutcomeOf(const Answer& answer) {
  return answer.text.empty() ? Status(answer.welcome.error)
                             : Status(answer.welcome.error, answer.text);
}

// Gives the text that follows the Welcome.
Result<std::string> Ask(const std::string& device, shm::HelloKind kind) {
  TRY_ASSIGN(const Answer answer, Exchange(device, {.kind = kind, .node = {}}));
  if (answer.welcome.error == 0) return answer.text;
  TRY_ASSIGN(const std::string log_path, EngineLogPath(device));
  return Fail(answer.welcome.error, "the engine for {} reports: {}; see {}", device,
              OutcomeOf(answer).message(), log_path);
}

}  // namespace

Result<std::string> QueryEngine(const std::string& device) {
  return Ask(device, shm::HelloKind::kStatus);
}

Status SyncEngine(const std::string& device) { return Ask(device, shm::HelloKind::kSync).status(); }

Status StopEngine(const std::string& device) { return Ask(device, shm::HelloKind::kStop).status(); }

Result<uint64_t> GrowThroughEngine(const std::string& device, std::optional<uint64_t> size_bytes) {
  TRY_ASSIGN(const Answer answer, Exchange(device, {.kind = shm::HelloKind::kGrow,
                                                    .node = {},
                                                    .number = size_bytes.value_or(0)}));
  TRY(OutcomeOf(answer));
  return answer.welcome.number;
}

Status BackUpThroughEngine(const std::string& device, int file,
                           const std::function<void()>& meanwhile) {
  TRY_ASSIGN(const Answer answer, Exchange(device, {.kind = shm::HelloKind::kBackup, .node = {}},
                                           std::span(&file, 1), meanwhile));
  return OutcomeOf(answer);
}

std::string VersionText(uint32_t protocol_version) {
  const auto part = [protocol_version](int index) {
    return protocol_version >> (8 * index) & 0xff;
  };
  return fmt::format("{}.{}.{} (protocol {})", part(3), part(2), part(1), part(0));
}

Result<std::string> EngineLogPath(const std::string& device) {
  TRY_ASSIGN(const sockaddr_un address, engine::EngineAddress(device));
  const std::string path = address.sun_path;
  return path.substr(0, path.rfind('.')) + ".log";
}

}  // namespace evfs
