// Any records, behind a right checksum, on a volume that has files for them to name. The first byte
// puts them in the journal or in the checkpoint, and may have a page of their frame damaged.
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

}  // namespace
}  // namespace evfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const evfs::Forger kForger(evfs::MakeVolume());
  if (size == 0) return 0;
  const std::string_view records(reinterpret_cast<const char*>(data) + 1, size - 1);
  const auto where = static_cast<evfs::Forger::Where>(data[0] % 3);
  const auto flaw = static_cast<evfs::Forger::Flaw>(data[0] / 3 % 4);
  const std::string wrong =
      evfs::JudgeDamaged(kForger.Forge(records.substr(0, 60 * evfs::kKiB), where, flaw));
  if (!wrong.empty()) evfs::LogLine(wrong);
  EVFS_CHECK(wrong.empty());
  return 0;
}
