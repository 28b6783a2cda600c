// The fixture of the tests that use a volume from inside their own process.
#pragma once

#include <fcntl.h>

#include <cstdlib>

#include "evfs/adapters/database_volume.h"
#include "tests/support/volume_test.h"

namespace evfs::test {

using adapters::FileHandle;

class AdapterTest : public VolumeTest {
 protected:
  void SetUp() override {
    VolumeTest::SetUp();
    for (const auto& [name, value] : environment()) setenv(name.c_str(), value.c_str(), 1);
  }
  void TearDown() override {
    evfs_detach(volume_);
    VolumeTest::TearDown();
  }

  // Attached on first use.
  evfs_volume* volume() {
    char message[512];
    if (volume_ == nullptr && evfs_attach(nullptr, nullptr, &volume_, message, 512) != 0) {
      throw std::runtime_error(message);
    }
    return volume_;
  }
  void Detach() { evfs_detach(std::exchange(volume_, nullptr)); }

  FileHandle Open(const std::string& path, int flags = O_RDWR | O_CREAT) {
    evfs_file* file = nullptr;
    if (const int result = evfs_open(volume(), path.c_str(), flags, 0644, &file)) {
      throw std::runtime_error("cannot open " + path + ": " + strerror(-result));
    }
    return FileHandle(file);
  }

  // Makes the file, and has it take all of the volume's free space but `spare_bytes`.
  void FillVolume(const std::string& path, uint64_t spare_bytes) {
    const FileHandle file = Open(path);
    constexpr uint64_t kStep = 1 << 20;
    uint64_t size = 0;
    while (evfs_fallocate(file.get(), 0, size, kStep) == 0) size += kStep;
    ASSERT_GT(size, spare_bytes);
    ASSERT_EQ(evfs_ftruncate(file.get(), size - spare_bytes), 0);
  }

 private:
  evfs_volume* volume_ = nullptr;
};

// Bytes that do not compress, and that differ with the seed.
inline std::string Noise(size_t bytes, uint64_t seed) {
  std::string text(bytes, '\0');
  for (char& byte : text) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<char>(seed >> 56);
  }
  return text;
}

}  // namespace evfs::test

// For suites in which the driver plays no part.
#define EVFS_TEST_ONE_DRIVER(suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(HaveSpdk() ? "spdk" : "builtin"), \
                           [](const auto& driver) { return driver.param; })
