// A program that reads the device by itself, however long it takes over that.
#include <fcntl.h>

#include <deque>
#include <random>

#include "evfs/base/clock.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

const std::function<bool()> kNever = [] { return false; };

using shm::CallKind;
using shm::NodeId;

class ExtentTest : public DriverTest {
 protected:
  static constexpr uint32_t kPages = 5 * kClusterPages;

  struct Subject {
    NodeId node;
    // What each page is filled with. No two writes, to any file, use the same. 0 for a hole.
    std::vector<uint32_t> stamps;
  };
  // Between looking at the view and reading the device.
  struct SlowRead {
    NodeId node;
    uint32_t page;
    shm::Reader::Located located;
  };

  void Start(uint32_t pollers) {
    client_.reset();
    engine_.emplace(driver(), SimEngine::Format(driver(), 64 * kMiB), random_());
    ASSERT_TRUE(IsOk(engine_->Start({}, pollers)));
    engine_->volume().view.header().device.access = shm::DeviceAccess::kDirect;
    client_.emplace(*engine_);
    for (size_t index = 0; index < files_.size(); ++index)
      files_[index] = {*client_->Make(std::to_string(index)), {}};
  }

  uint32_t StampAt(uint64_t device_offset_bytes) {
    std::array<uint32_t, kPageBytes / sizeof(uint32_t)> words;
    engine_->device().contents().Read(device_offset_bytes,
                                      std::as_writable_bytes(std::span(words)));
    return words.back();
  }

  void Write(Subject& file, uint32_t first, uint32_t pages) {
    file.stamps.resize(std::max<size_t>(file.stamps.size(), first + pages));
    std::vector<uint32_t> words;
    for (uint32_t page = first; page < first + pages; ++page) {
      file.stamps[page] = homes_.size();
      words.insert(words.end(), kPageBytes / sizeof(uint32_t), homes_.size());
      homes_.emplace_back(file.node, page);
    }
    const std::string_view bytes(reinterpret_cast<char*>(words.data()), pages * kPageBytes);
    ASSERT_TRUE(IsOk(random_() % 2 == 0
                         ? client_->Write(file.node, first * kPageBytes, bytes)
                         : client_->WriteDirect(file.node, first * kPageBytes, bytes)));
  }

  void Change(size_t index) {
    Subject& file = files_[index];
    const uint32_t first = random_() % kPages;
    const uint32_t choice = random_() % 20;
    if (choice == 0) {
      ASSERT_TRUE(IsOk(client_->Unlink(std::to_string(index))));
      file = {*client_->Make(std::to_string(index)), {}};
    } else if (choice == 1) {
      file.stamps.resize(first);
      ASSERT_TRUE(
          IsOk(client_->Do(SimClient::On(file.node, CallKind::kTruncate, first * kPageBytes))));
    } else if (choice < 4) {
      const uint32_t start = RoundDown(first, kClusterPages);
      for (size_t page = start; page < std::min<size_t>(file.stamps.size(), start + kClusterPages);
           ++page) {
        file.stamps[page] = 0;
      }
      ASSERT_TRUE(IsOk(
          client_->Do(SimClient::On(file.node, CallKind::kAllocate, start * kPageBytes,
                                    kClusterBytes, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))));
    } else if (choice < 6) {
      // It frees files, and moves clusters into the slots of holes.
      ASSERT_TRUE(IsOk(client_->SyncAll()));
      ASSERT_TRUE(IsOk(engine_->Run(engine_->volume().reclaimer.Reclaim(kNever))));
    } else {
      Write(file, first, 1 + random_() % 200);
    }
  }

  std::minstd_rand random_{test::Seed()};
  std::optional<SimEngine> engine_;
  std::optional<SimClient> client_;
  std::array<Subject, 3> files_;
  // By stamp.
  std::vector<std::pair<NodeId, uint32_t>> homes_{1};
};
INSTANTIATE_FOR_DRIVERS(ExtentTest);

TEST_P(ExtentTest, WhatTheViewVouchesForIsThatPageOfThatFile) {
  int believed = 0;
  int refused = 0;
  for (const uint32_t pollers : {1, 2, 3}) {
    Start(pollers);
    const shm::Reader& reader = client_->reader();
    std::deque<SlowRead> reads;
    for (int step = 0; step < 250 * test::Effort() && !HasFailure(); ++step) {
      SCOPED_TRACE(step);
      Change(random_() % files_.size());
      for (int count = 0; count < 30; ++count) {
        const Subject& file = files_[random_() % files_.size()];
        const uint32_t page = random_() % kPages;
        ASSERT_TRUE(count >= 3 ||
                    client_->ReadDirect(file.node, page * kPageBytes, kPageBytes).ok());
        const auto located = reader.Locate(file.node.inode, page * kPageBytes, 300 * kPageBytes);
        for (uint32_t index = 0; index < located.bytes / kPageBytes; index += 1 + random_() % 50) {
          ASSERT_EQ(StampAt(located.device_offset_bytes + index * kPageBytes),
                    file.stamps.at(page + index));
        }
        if (located.bytes != 0) reads.push_back({file.node, page, located});
      }
      for (; reads.size() > 40; reads.pop_front()) {
        const auto& [node, page, located] = reads.front();
        const uint32_t stamp = StampAt(located.device_offset_bytes);
        const bool still = reader.IsStill(node, located);
        ++(still ? believed : refused);
        ASSERT_TRUE(!still || homes_.at(stamp) == std::pair(node, page));
      }
    }
  }
  EXPECT_GT(believed, 200);
  EXPECT_GT(refused, 200);
}

TEST_P(ExtentTest, AFilesExtentsAreNotThoseOfAnEarlierOneWithItsInode) {
  Start(1);
  Subject& file = files_[0];
  const uint32_t inode = file.node.inode;
  const auto free_orphans = [&] {
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    ASSERT_TRUE(IsOk(engine_->Run(engine_->volume().reclaimer.Reclaim(kNever))));
  };
  // Each life is longer than the last, so it has a cluster that no stale extent could describe.
  for (uint32_t clusters = 2; clusters < 6; ++clusters) {
    for (uint32_t cluster = 1; cluster < clusters; ++cluster)
      Write(file, cluster * kClusterPages, 1);
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    for (uint32_t cluster = clusters - 1; cluster != 0; --cluster) {
      ASSERT_TRUE(client_->ReadDirect(file.node, cluster * kClusterBytes, kPageBytes).ok());
      const auto located = client_->reader().Locate(inode, cluster * kClusterBytes, kPageBytes);
      ASSERT_EQ(located.bytes, kPageBytes);
      ASSERT_EQ(StampAt(located.device_offset_bytes), file.stamps[cluster * kClusterPages]);
    }
    ASSERT_TRUE(IsOk(client_->Unlink("0")));
    free_orphans();
    // Another file takes the places, so the next life lies elsewhere.
    for (uint32_t taken = 0; taken < clusters; ++taken) {
      Write(files_[1], (clusters * clusters + taken) * kClusterPages, 1);
    }
    ASSERT_EQ(client_->Make("folder", S_IFDIR | 0755)->inode, inode);
    ASSERT_TRUE(IsOk(client_->Do(client_->At("folder", CallKind::kRemoveDirectory))));
    free_orphans();
    file = {*client_->Make("0"), {}};
    ASSERT_EQ(file.node.inode, inode);
  }
}

TEST_P(ExtentTest, NothingIsBelievedAfterTheLeaseOrTheEngineHasEnded) {
  Start(1);
  const NodeId file = files_[0].node;
  Write(files_[0], 0, 1);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  ASSERT_TRUE(client_->ReadDirect(file, 0, kPageBytes).ok());
  const shm::Reader& reader = client_->reader();
  const auto located = reader.Locate(file.inode, 0, kPageBytes);
  ASSERT_EQ(located.bytes, kPageBytes);
  shm::ViewHeader& header = engine_->volume().view.header();
  header.lease_end_ns = ReadClockNs(CLOCK_BOOTTIME) + 1000 * kSecondNs;
  EXPECT_TRUE(reader.IsStill(file, located));
  header.lease_end_ns = ReadClockNs(CLOCK_BOOTTIME);
  EXPECT_FALSE(reader.IsStill(file, located));

  header.lease_end_ns = INT64_MAX;
  // As the kernel marks a dead holder's mutex.
  const int holder = std::exchange(header.life.__data.__lock, FUTEX_OWNER_DIED);
  EXPECT_FALSE(reader.IsStill(file, located));
  header.life.__data.__lock = holder;
}

}  // namespace
}  // namespace evfs
