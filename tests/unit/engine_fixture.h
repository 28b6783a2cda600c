// What the tests of the simulated engine share.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>

#include "tests/sim/sim_client.h"
#include "tests/sim/sim_engine.h"
#include "tests/support/effort.h"
#include "tests/unit/driver_test.h"

namespace evfs {

inline Driver& Builtin() { return *SteppedDriver("builtin"); }

// An engine on a fresh volume, with one program attached.
class EngineTest : public testing::Test {
 protected:
  void SetUp() override { Boot(SimEngine::Format(Builtin(), 64 * kMiB)); }

  // Ends the engine that runs, and starts one on `image`.
  void Boot(SimImage image, fs::VolumeOptions options = {}) {
    client_.reset();
    engine_.emplace(Builtin(), std::move(image), seed_);
    ASSERT_TRUE(IsOk(engine_->Start(options, pollers_)));
    client_.emplace(*engine_);
  }
  void CutPower() { Boot(engine_->device().durable()); }
  // Gives what an orderly stop leaves.
  SimImage Stop() {
    client_.reset();
    EXPECT_TRUE(engine_->Stop().ok());
    return engine_->device().durable();
  }

  shm::NodeId MakeFile(std::string_view path, std::string_view bytes = {}) {
    const Result<shm::NodeId> file = client_->Make(path);
    EXPECT_TRUE(file.ok() && client_->Write(*file, 0, bytes).ok()) << path;
    return file.ok() ? *file : shm::NodeId{};
  }
  std::string ReadFile(std::string_view path) {
    const shm::NodeId file = client_->Find(path);
    if (file.inode == 0) return "(missing)";
    const Result<std::string> bytes = client_->Read(file, 0, client_->Stat(file).size_bytes);
    return bytes.ok() ? *bytes : bytes.status().message();
  }
  Counters counters() { return engine_->counters(); }
  const PageCache& cache() { return engine_->volume().shards[kFirstPoller]->cache; }

  uint32_t pollers_ = 1;
  uint64_t seed_ = 1;
  std::optional<SimEngine> engine_;
  std::optional<SimClient> client_;
};

// The same with 1, 2 and 3 pollers.
class AnyPollersTest : public EngineTest, public testing::WithParamInterface<uint32_t> {
 protected:
  AnyPollersTest() {
    pollers_ = GetParam();
    seed_ = test::Seed();
  }
};

#define INSTANTIATE_FOR_POLLERS(suite)                                  \
  INSTANTIATE_TEST_SUITE_P(Pollers, suite, testing::Values(1U, 2U, 3U), \
                           testing::PrintToStringParamName())

// Bytes that differ from page to page, and with `seed`.
inline std::string Noise(size_t bytes, uint32_t seed = 1) {
  std::minstd_rand random(seed);
  std::string noise(RoundUp(bytes, sizeof(uint32_t)), '\0');
  for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
    const uint32_t word = random();
    std::memcpy(&noise[at], &word, sizeof(word));
  }
  noise.resize(bytes);
  return noise;
}

}  // namespace evfs
