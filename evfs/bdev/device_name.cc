#include "evfs/bdev/device_name.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <string_view>
#include <utility>

#include "evfs/base/log.h"

namespace evfs {
namespace {

constexpr uint16_t kNvmeTcpPort = 4420;
constexpr size_t kMaxNqnBytes = 223;

bool Take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<unsigned> TakeNumber(std::string_view& text, int base, unsigned limit) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || number > limit) return std::nullopt;
  text.remove_prefix(end - text.begin());
  return number;
}

// [DOMAIN:]BUS:DEVICE.FUNCTION
std::optional<std::string> ParsePciAddress(std::string_view text) {
  std::optional<unsigned> domain = 0;
  if (std::ranges::count(text, ':') == 2) {
    domain = TakeNumber(text, 16, ~0U);
    if (!domain || !Take(text, ":")) return std::nullopt;
  }
  const std::optional<unsigned> bus = TakeNumber(text, 16, 0xff);
  if (!bus || !Take(text, ":")) return std::nullopt;
  const std::optional<unsigned> device = TakeNumber(text, 16, 0x1f);
  if (!device || !Take(text, ".")) return std::nullopt;
  const std::optional<unsigned> function = TakeNumber(text, 16, 7);
  if (!function || !text.empty()) return std::nullopt;
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", *domain, *bus, *device, *function);
}

// HOST[:PORT]/NQN, with an IPv6 host in brackets.
Result<DeviceName> ParseTcp(const std::string& text, std::string_view rest) {
  const auto bad = [&](std::string_view cause) {
    return Fail(EINVAL, "{}: {}; write it as nvme:tcp://HOST:PORT/NQN", text, cause);
  };
  DeviceName name{DeviceKind::kNvmeTcp, text};
  const bool bracketed = Take(rest, "[");
  name.target = rest.substr(0, rest.find_first_of(bracketed ? "]" : ":/"));
  rest.remove_prefix(name.target.size());
  if (name.target.empty() || (bracketed && !Take(rest, "]"))) return bad("there is no host");

  name.port = Take(rest, ":") ? TakeNumber(rest, 10, UINT16_MAX).value_or(0) : kNvmeTcpPort;
  if (name.port == 0 || !(rest.empty() || Take(rest, "/"))) {
    return bad("the port is not a number from 1 to 65535");
  }
  if (!rest.starts_with("nqn.")) return bad("there is no NQN, which starts with 'nqn.'");
  if (rest.size() > kMaxNqnBytes) return bad("the NQN is too long");
  name.nqn = rest;
  return name;
}

// POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]
Result<DeviceName> ParseRbd(const std::string& text, std::string_view rest) {
  const auto take_word = [&rest] {
    const std::string word(rest.substr(0, rest.find_first_of("/@")));
    rest.remove_prefix(word.size());
    return word;
  };
  DeviceName name{.kind = DeviceKind::kRbd, .text = text, .pool = take_word()};
  if (Take(rest, "/")) name.target = take_word();
  if (!name.target.empty() && Take(rest, "/"))
    name.pool_namespace = std::exchange(name.target, take_word());
  if (Take(rest, "@")) name.snapshot = take_word();
  if (!name.pool.empty() && !name.target.empty() && rest.empty() && !text.ends_with('@'))
    return name;
  return Fail(EINVAL, "{} is no RBD image; write it as rbd:POOL/IMAGE or rbd:POOL/IMAGE@SNAPSHOT",
              text);
}

}  // namespace

Result<DeviceName> ParseDeviceName(const std::string& text) {
  if (text.empty()) return Fail(EINVAL, "no device is given; name one, or set EVFS_DEVICE");
  std::string_view rest = text;
  if (Take(rest, "rbd:")) return ParseRbd(text, rest);
  if (Take(rest, "nvme:")) {
    if (Take(rest, "tcp://")) return ParseTcp(text, rest);
    if (std::optional<std::string> address = ParsePciAddress(rest)) {
      return DeviceName{DeviceKind::kNvmePcie, text, std::move(*address)};
    }
    return Fail(EINVAL,
                "{} is no NVMe address; write it as nvme:0000:01:00.0 or nvme:tcp://HOST:PORT/NQN",
                text);
  }
  const DeviceKind kind = Take(rest, "pmem:")   ? DeviceKind::kPmem
                          : Take(rest, "bdev:") ? DeviceKind::kBdev
                                                : DeviceKind::kFile;
  if (rest.empty()) {
    return Fail(EINVAL, "'{0}' names no device; write it as {0}{1}", text,
                kind == DeviceKind::kPmem ? "PATH" : "NAME");
  }
  return DeviceName{kind, text, std::string(rest)};
}

std::optional<std::string> DevicePath(const std::string& text) {
  const Result<DeviceName> name = ParseDeviceName(text);
  if (!name.ok() || !name->has_path()) return std::nullopt;
  return name->target;
}

std::string AbsoluteDeviceName(const std::string& text) {
  const std::optional<std::string> path = DevicePath(text);
  if (!path) return text;
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(*path, error);
  return error ? text : text.substr(0, text.size() - path->size()) + absolute.string();
}

}  // namespace evfs
