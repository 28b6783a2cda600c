// Whatever a program puts in its ring, the engine goes on and the volume stays sound.
#include "tests/sim/garbage.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using evfs::SimEngine;
  evfs::Driver& driver = *evfs::SteppedDriver("builtin");
  static const evfs::SimImage kEmpty = SimEngine::Format(driver, evfs::kMinDeviceBytes);
  SimEngine engine(driver, kEmpty);
  EVFS_CHECK(engine.Start().ok());
  evfs::SendGarbage(engine, {reinterpret_cast<const char*>(data), size});
  // A write that could not be done is reported here.
  std::ignore = engine.Stop();
  const auto report = engine.Check(false);
  EVFS_CHECK(report.ok() && report->problem_count == 0);
  return 0;
}
