#include "evfs/client/session/conf.h"

#include <fcntl.h>

#include <new>

namespace evfs::client {
namespace {

static_assert(SettingText::capacity() >= kMaxSettingPathBytes);

int Stat(const char* path, struct stat* about) {
  return static_cast<int>(-Kernel(SYS_stat, path, about));
}

// Leaves room for a SettingsFile before the text.
Result<std::string_view> ReadInto(Pages& room, const char* path) {
  constexpr size_t kTextBytes = SettingsFile::kMaxBytes + 1;
  TRY_ASSIGN(room, Pages::Allocate(sizeof(SettingsFile) + kTextBytes));
  char* text = room.get<char>() + sizeof(SettingsFile);
  TRY_ASSIGN(const KernelFd fd, OpenKernel(SYS_open, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  TRY_ASSIGN(const long bytes, TryKernel(SYS_pread64, fd.get(), text, kTextBytes, 0));
  return std::string_view(text, bytes);
}

}  // namespace

Status Conf::Load(const SettingText& path, SettingText& complaint) {
  const Result<std::string_view> text = ReadInto(room_, path.c_str());
  if (!text.ok()) {
    complaint << "cannot read " << path.view() << ": " << text.status().message()
              << "; check EVFS_CONF";
    return text.status();
  }
  auto mistake = (new (room_.get()) SettingsFile(Stat))->Parse(path.view(), *text);
  // With an engine running, nobody else would look at it.
  const auto check = [&mistake](const SettingsFile::Section& section) {
    const SettingsFile::Value& value = section[SettingKey::kReadOnly];
    if (!mistake && !value.text.empty() && !ParseSwitch(value.text))
      mistake = {value.line, value.text, kNotASwitch};
  };
  check(file().defaults());
  std::ranges::for_each(file().sections(), check);
  if (!mistake) return {};
  constexpr size_t kMaxShownBytes = 200;
  complaint << path.view() << ":" << mistake->line << ": ";
  if (!mistake->subject.empty()) {
    complaint << "\"" << mistake->subject.substr(0, kMaxShownBytes) << "\" ";
  }
  complaint << mistake->cause;
  return Status(EINVAL);
}

void Conf::Complete(const SettingsFile::Section& section, VolumeSettings& settings) {
  if (settings.device.empty()) settings.device << section[SettingKey::kDevice].text;
  if (EngineVariable(settings, "EVFS_READ_ONLY=").empty())
    settings.read_only = ParseSwitch(section[SettingKey::kReadOnly].text).value_or(false);
  if (settings.spdk_conf.empty()) settings.spdk_conf << section[SettingKey::kSpdkConf].text;
}

}  // namespace evfs::client
