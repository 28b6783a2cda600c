// The queues of evfs.h.
#include <csignal>
#include <map>
#include <random>

#include "evfs/base/units.h"
#include "tests/adapters/adapter_test.h"

namespace evfs::test {
namespace {

constexpr size_t kFileBytes = 16 * kMiB;

struct alignas(kPageBytes) Bytes {
  char at[kFileBytes + 4 * kMiB];
};

void* Tag(size_t number) { return reinterpret_cast<void*>(number); }

// Takes every completion, and gives the results by tag.
std::map<size_t, int64_t> Drain(evfs_queue* queue) {
  std::map<size_t, int64_t> results;
  evfs_completion done[7];
  while (const int count = evfs_poll(queue, done, std::size(done), EVFS_FOREVER)) {
    for (int i = 0; i < count; ++i) {
      EXPECT_TRUE(results.emplace(reinterpret_cast<size_t>(done[i].tag), done[i].result).second);
    }
  }
  return results;
}

class QueueTest : public AdapterTest {
 protected:
  QueueTest() { EXPECT_EQ(evfs_queue_create(&queue_), 0); }
  ~QueueTest() override { evfs_queue_destroy(queue_); }

  // Makes the file "f", on the device and not in the cache.
  void WriteCold() {
    const FileHandle file = Open("f");
    ASSERT_EQ(evfs_pwrite(file.get(), content_.data(), kFileBytes, 0), kFileBytes);
    ASSERT_EQ(evfs_fsync(file.get()), 0);
    ASSERT_EQ(evfs_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  }

  evfs_queue* queue_ = nullptr;
  const std::string content_ = Noise(kFileBytes, Seed());
  const std::unique_ptr<Bytes> buffer_ = std::make_unique<Bytes>();
};
EVFS_TEST_EACH_DRIVER(QueueTest);

TEST_P(QueueTest, ReadsOfEverySizeGiveTheFilesBytes) {
  setenv("EVFS_CACHE", "8M", 1);
  WriteCold();
  std::mt19937_64 random(Seed());
  for (int round = 0; round < 6 * Effort(); ++round) {
    const bool direct = round % 2 == 1;
    const size_t unit = direct ? 512 : 1;
    FileHandle file = Open("f", direct ? O_DIRECT : O_RDONLY);
    // Each goes to the same offset in the buffer as in the file, and some run past its end.
    std::map<size_t, int64_t> expected;
    std::memset(buffer_->at, 0, kFileBytes);
    for (size_t at = 0; at < kFileBytes + kMiB;) {
      const size_t bytes = RoundUp(1 + random() % (random() % 100 == 0 ? 3 * kMiB : 9000), unit);
      ASSERT_EQ(evfs_submit_pread(queue_, file.get(), buffer_->at + at, bytes, at, Tag(at)), 0);
      expected[at] = static_cast<int64_t>(std::min(bytes, kFileBytes - std::min(at, kFileBytes)));
      at += bytes;
    }
    file.reset();
    ASSERT_TRUE(Drain(queue_) == expected) << "round " << round << " of seed " << Seed();
    ASSERT_EQ(std::memcmp(buffer_->at, content_.data(), kFileBytes), 0);
  }
}

TEST_P(QueueTest, SyncedWritesSurviveTheEngine) {
  content_.copy(buffer_->at, kFileBytes);
  for (const int flags : {O_DIRECT, 0}) {
    const FileHandle file = Open("f", O_RDWR | O_CREAT | O_TRUNC | flags);
    std::map<size_t, int64_t> expected;
    for (size_t at = 0, bytes = 4 * kMiB; at < kFileBytes; at += bytes, bytes = 32 * kKiB) {
      ASSERT_EQ(evfs_submit_pwrite(queue_, file.get(), buffer_->at + at, bytes, at, Tag(at)), 0);
      expected[at] = static_cast<int64_t>(bytes);
    }
    ASSERT_TRUE(Drain(queue_) == expected);
    ASSERT_EQ((flags != 0 ? evfs_submit_fsync : evfs_submit_fdatasync)(queue_, file.get(), {}), 0);
    ASSERT_EQ(Drain(queue_).at(0), 0);
    ASSERT_TRUE(KillEngine());
    Detach();
    std::string found(kFileBytes, '\0');
    ASSERT_EQ(evfs_pread(Open("f").get(), found.data(), kFileBytes, 0), kFileBytes);
    EXPECT_TRUE(found == content_);
  }
}

TEST_P(QueueTest, RequestsStayInFlightAndFailWithTheirEngine) {
  WriteCold();
  const FileHandle file = Open("f", O_DIRECT);
  const auto engine = static_cast<pid_t>(EngineNumber("pid").value());
  ASSERT_EQ(kill(engine, SIGSTOP), 0);
  ASSERT_TRUE(Eventually([&] {
    return ReadFile("/proc/" + std::to_string(engine) + "/status").find("(stopped)") != SIZE_MAX;
  }));
  std::map<size_t, int64_t> expected;
  for (size_t at = 0; at < 128 * kPageBytes; at += kPageBytes) {
    EXPECT_EQ(evfs_submit_pread(queue_, file.get(), buffer_->at + at, kPageBytes, at, Tag(at)), 0);
    expected[at] = -EIO;
  }
  evfs_completion done;
  EXPECT_EQ(evfs_poll(queue_, &done, 1, 0), 0);
  EXPECT_EQ(evfs_poll(queue_, &done, 1, 5 * kMillisecondNs), 0);
  ASSERT_EQ(kill(engine, SIGKILL), 0);
  EXPECT_TRUE(Drain(queue_) == expected);
}

TEST_P(QueueTest, FailuresComeAsCompletions) {
  const FileHandle direct = Open("f", O_WRONLY | O_CREAT | O_DIRECT);
  FillVolume("filler", 0);
  EXPECT_EQ(evfs_submit_pread(queue_, direct.get(), buffer_->at, 512, 0, Tag(1)), 0);
  EXPECT_EQ(evfs_submit_pwrite(queue_, direct.get(), buffer_->at, 100, 0, Tag(2)), 0);
  EXPECT_EQ(evfs_submit_pwrite(queue_, direct.get(), buffer_->at, 8 * kMiB, 0, Tag(3)), 0);
  EXPECT_EQ(Drain(queue_), (std::map<size_t, int64_t>{{1, -EBADF}, {2, -EINVAL}, {3, -ENOSPC}}));
  EXPECT_EQ(evfs_poll(queue_, nullptr, 0, 0), -EINVAL);
}

TEST_P(QueueTest, MoreQueuesThanChannelsCanBeBusy) {
  WriteCold();
  const FileHandle file = Open("f", O_DIRECT);
  std::vector<evfs_queue*> queues(300);
  for (size_t at = 0; evfs_queue * &queue : queues) {
    ASSERT_EQ(evfs_queue_create(&queue), 0);
    ASSERT_EQ(evfs_submit_pread(queue, file.get(), buffer_->at + at, kPageBytes, at, {}), 0);
    at += kPageBytes;
  }
  for (evfs_queue* queue : queues) evfs_queue_destroy(queue);
  EXPECT_EQ(std::memcmp(buffer_->at, content_.data(), queues.size() * kPageBytes), 0);
}

}  // namespace
}  // namespace evfs::test
