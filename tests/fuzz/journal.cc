// Any records, behind a right checksum, on a volume that has files for them to name. The first byte
// puts them in the journal or in the checkpoint, and may have a page of their segment damaged.
// Every input is loaded and checked, and one in 16 is also mounted, repaired and emptied.
#include <malloc.h>
#include <sanitizer/asan_interface.h>

#include <map>

#include "tests/sim/forgery.h"
#include "tests/sim/sim_client.h"

namespace evfs {
namespace {

SimImage MakeVolume() {
  Driver& driver = *SteppedDriver("builtin");
  SimEngine engine(driver, SimEngine::Format(driver, kMinDeviceBytes));
  EVFS_CHECK(engine.Start().ok());
  {
    SimClient client(engine);
    EVFS_CHECK(client.Make("d", S_IFDIR).ok() && client.Make("d/s", S_IFLNK, "a").ok());
    EVFS_CHECK(client.Write(*client.Make("a"), 0, "packed").ok());
    EVFS_CHECK(client.Write(*client.Make("b"), kMiB - 2, "with a blob").ok());
  }
  EVFS_CHECK(engine.Stop().ok());
  return engine.device().durable();
}

// By size. Never destroyed, since buffers are freed until the very end.
auto& spare_buffers = *new std::multimap<size_t, void*>;

}  // namespace
}  // namespace evfs

// The sanitizer maps each large buffer afresh, and the page faults would take most of the time. So
// aligned buffers are used again, and are poisoned meanwhile.
void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto spare = evfs::spare_buffers.find(bytes);
  if (spare == evfs::spare_buffers.end()) return memalign(static_cast<size_t>(alignment), bytes);
  void* buffer = evfs::spare_buffers.extract(spare).mapped();
  ASAN_UNPOISON_MEMORY_REGION(buffer, bytes);
  return buffer;
}

void operator delete(void* buffer, std::align_val_t alignment) noexcept {
  if (buffer == nullptr || alignment != std::align_val_t{evfs::kPageBytes}) return free(buffer);
  const size_t bytes = malloc_usable_size(buffer);
  ASAN_POISON_MEMORY_REGION(buffer, bytes);
  evfs::spare_buffers.emplace(bytes, buffer);
}

void operator delete(void* buffer, size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete(buffer, alignment);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const evfs::Forger kForger(evfs::MakeVolume());
  if (size == 0) return 0;
  const std::string_view records(reinterpret_cast<const char*>(data) + 1, size - 1);
  const auto where = static_cast<evfs::Forger::Where>(data[0] % 3);
  const auto flaw = static_cast<evfs::Forger::Flaw>(data[0] / 3 % 4);
  const evfs::SimImage image = kForger.Forge(records.substr(0, 60 * evfs::kKiB), where, flaw);
  const bool repair = std::hash<std::string_view>()(records) % 16 == 0;
  const std::string wrong = repair ? evfs::JudgeDamaged(image) : evfs::JudgeUnchanged(image);
  if (!wrong.empty()) evfs::LogLine(wrong);
  EVFS_CHECK(wrong.empty());
  return 0;
}
