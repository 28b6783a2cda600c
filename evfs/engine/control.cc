#include "evfs/engine/control.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "evfs/base/log.h"
#include "evfs/base/units.h"
#include "evfs/engine/runtime_folder.h"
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
  TRY_ASSIGN(const shm::EngineAddress address, engine::IdentifyEngine(device));
  const Status no_engine = Fail(ESRCH, "no engine is serving {}", device);
  // Nothing says who may write a device that has no file, so root takes an engine's word.
  const bool any_user = geteuid() == 0 && shm::HasNoPath(device) && fds.empty();
  const std::string folder = engine::RuntimeFolder();
  const int connected = address.Connect(folder, geteuid(), any_user);
  if (connected == -ECONNREFUSED) return no_engine;
  if (connected < 0) {
    return Fail(
        -connected,
        "cannot reach an engine of yours in {}: {}; set EVFS_RUNTIME_DIR to a folder of your own",
        folder, strerror(-connected));
  }
  const UniqueFd link(connected);
  // An engine that refuses has answered and gone, so the answer tells more than this result.
  engine::SendHello(link.get(), hello, fds);
  constexpr int kIntervalMs = 200;
  pollfd readable{.fd = link.get(), .events = POLLIN, .revents = 0};
  while (meanwhile && poll(&readable, 1, kIntervalMs) <= 0) meanwhile();
  std::string answer(kMaxAnswerBytes, '\0');
  ssize_t bytes = -1;
  do {
    bytes = recv(link.get(), answer.data(), answer.size(), 0);
  } while (bytes < 0 && (errno == EINTR || errno == ECONNRESET));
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
Result<std::string> Ask(const std::string& device, shm::HelloKind kind, uint64_t number = 0) {
  TRY_ASSIGN(const Answer answer, Exchange(device, {.kind = kind, .node = {}, .number = number}));
  const int error = answer.welcome.error;
  if (error == 0) return answer.text;
  return Fail(error, "the engine for {} reports: {}{}", device, OutcomeOf(answer).message(),
              error == EACCES ? "" : "; see its log");
}

}  // namespace

Result<std::string> QueryEngine(const std::string& device) {
  return Ask(device, shm::HelloKind::kStatus);
}

Status SyncEngine(const std::string& device) { return Ask(device, shm::HelloKind::kSync).status(); }

Status StopEngine(const std::string& device) { return Ask(device, shm::HelloKind::kStop).status(); }

Status StopIdleEngine(const std::string& device, bool only_on_demand) {
  return Ask(device, shm::HelloKind::kStopIfIdle, only_on_demand ? shm::kIfOnDemand : 0).status();
}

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
  return engine::RuntimePath(device, ".log");
}

}  // namespace evfs
