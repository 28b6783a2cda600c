// The pages of a file's memfd, as the engine fills and evicts them. The cache is 4 MiB here.
#include <sys/mman.h>

#include "evfs/fs/data/cached_writes.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

class PagerTest : public AnyPollersTest {
 protected:
  void MapNewFile(uint64_t size_bytes, uint32_t flags, fs::VolumeOptions options = {}) {
    bytes_ = Noise(size_bytes);
    file_ = MakeFile("file", bytes_);
    Boot(Stop(), options);
    reference_ = client_->Hold(file_, shm::kReferenceMapped);
    SimClient::Call map = SimClient::On(file_, CallKind::kMap, 0, kGiB);
    map.call.flags = flags;
    ASSERT_TRUE(IsOk(client_->Do(map)));
  }
  Status Fault(uint64_t offset_bytes, uint64_t length_bytes = 0) {
    return client_->Do(SimClient::On(file_, CallKind::kFault, offset_bytes, length_bytes));
  }
  void FaultFrom(uint64_t offset_bytes) {
    for (; offset_bytes < bytes_.size(); offset_bytes += 16 * kKiB)
      ASSERT_TRUE(IsOk(Fault(offset_bytes)));
  }
  fs::Shard& shard() { return engine_->volume().ShardOf(file_.inode); }
  Mapping& mapping() { return *shard().files.Find(file_)->mapping; }
  bool Has(uint64_t offset_bytes) { return mapping().NextData(offset_bytes) == offset_bytes; }
  void Store(uint64_t offset_bytes, const std::string& text) {
    ASSERT_TRUE(Has(offset_bytes));
    ASSERT_EQ(pwrite(mapping().fd(), text.data(), text.size(), offset_bytes), std::ssize(text));
    bytes_.replace(offset_bytes, text.size(), text);
  }
  void PinRange(Range range) {
    shm::SessionMemory& session = client_->session().shared;
    session.pin_count = 1;
    session.pins[0].begin_bytes = range.begin;
    session.pins[0].end_bytes = range.end;
    session.pins[0].Hold(file_);
  }
  // `writer` is then between its note of a write and the publication.
  void BeginStoring(SimClient& writer, const std::string& text) {
    shm::Channel::Storing& storing = writer.session().shared.channels[0].storing;
    storing.node = std::bit_cast<uint64_t>(file_);
    storing.end_bytes = text.size();
    Store(0, text);
  }

  using Counter = shm::Commons::Counter;
  // Another process stores a write at the start, and stops before it publishes that, with `bumps`
  // of the lane's counter still to come. It goes on after `meanwhile`, and is killed at once.
  void WriteAndDie(const std::string& text, uint64_t bumps,
                   const std::function<void()>& meanwhile) {
    SimClient writer(*engine_);
    // This earns it an allowance.
    ASSERT_TRUE(IsOk(writer.Write(file_, 0, bytes_.substr(0, 1))));
    engine_->Settle();
    writer.StoreIn(mapping().fd());
    const uint64_t tail = writer.ring().tail;
    const uint64_t verdicts = writer.verdicts();
    ASSERT_TRUE(IsOk(writer.Write(file_, 0, text)));
    ASSERT_EQ(writer.verdicts(), verdicts);
    ASSERT_EQ(Mapped(1), text.substr(0, 1));
    std::atomic<uint64_t>& count = shard().commons.counters[shm::LaneOf(file_.inode)].value;
    const uint64_t published = writer.ring().tail.exchange(tail);
    count -= bumps;
    meanwhile();
    writer.ring().tail = published;
    count += bumps;
  }
  std::string Mapped(size_t bytes) {
    std::string found(bytes, '\0');
    EXPECT_TRUE(IsOk(mapping().Load(0, std::as_writable_bytes(std::span(found)))));
    return found;
  }
  void ExpectFileToStartAsMapped(size_t bytes) {
    engine_->Settle();
    const std::string mapped = Mapped(bytes);
    EXPECT_TRUE(ReadFile("file").starts_with(mapped));
    ASSERT_TRUE(IsOk(client_->Sync(file_)));
    CutPower();
    EXPECT_TRUE(ReadFile("file").starts_with(mapped));
  }

  std::string bytes_;
  NodeId file_;
  uint32_t reference_ = 0;
};
INSTANTIATE_FOR_POLLERS(PagerTest);

// A source that is only not mapped in at the moment faults in the same way.
TEST_P(PagerTest, AFillWhoseSourceFaultsShowsNoPageOfZeroes) {
  ASSERT_NO_FATAL_FAILURE(MapNewFile(kMiB, shm::kCallPaged));
  void* const source = mmap(nullptr, kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_FALSE(mapping().Fill(0, {static_cast<std::byte*>(source), kPageBytes}, true).ok());
  munmap(source, kPageBytes);
  EXPECT_EQ(mapping().memory_bytes(), 0);
  ASSERT_TRUE(IsOk(Fault(0)));
  EXPECT_TRUE(Has(0));
}

TEST_P(PagerTest, AFaultFailsOnlyIfItsOwnPageCannotBeHad) {
  MapNewFile(2 * kMiB, shm::kCallPaged);
  EXPECT_EQ(Fault(2 * kMiB).code(), ENXIO);
  uint64_t min_bytes = 0;
  engine_->device().hooks().fail = [&](const SimRequest& request) {
    return request.op == SimOp::kRead && request.length_bytes >= min_bytes;
  };
  EXPECT_EQ(Fault(kMiB).code(), EIO);
  EXPECT_FALSE(Has(kMiB));
  min_bytes = 2 * kPageBytes;
  EXPECT_TRUE(IsOk(Fault(kMiB)));
  EXPECT_TRUE(Has(kMiB));
  engine_->device().hooks() = {};
}

TEST_P(PagerTest, AnEvictedStoreIsInTheFile) {
  MapNewFile(12 * kMiB, shm::kCallPaged | shm::kCallWritable);
  ASSERT_TRUE(IsOk(Fault(0)));
  Store(0, "stored");
  FaultFrom(kMiB);
  EXPECT_FALSE(Has(0));
  EXPECT_LT(mapping().memory_bytes(), 4 * kMiB);
  ASSERT_TRUE(IsOk(client_->Sync(file_)));
  CutPower();
  EXPECT_TRUE(ReadFile("file") == bytes_);
}

TEST_P(PagerTest, APageThatIsStoredToAtTheLastMomentStays) {
  MapNewFile(kMiB, shm::kCallPaged | shm::kCallWritable);
  ASSERT_TRUE(IsOk(Fault(0, 4 * kPageBytes)));
  Store(kPageBytes, "late");
  ASSERT_TRUE(IsOk(mapping().Evict({0, 4 * kPageBytes}, [](uint32_t /*page*/) { return false; })));
  EXPECT_EQ(mapping().memory_bytes(), kPageBytes);
  ASSERT_TRUE(IsOk(client_->Sync(file_)));
  CutPower();
  EXPECT_TRUE(ReadFile("file") == bytes_);
}

TEST_P(PagerTest, AWriteThatIsStillInItsRingDoesNotUndoAnEvictedStore) {
  MapNewFile(12 * kMiB, shm::kCallPaged | shm::kCallWritable);
  ASSERT_TRUE(IsOk(Fault(0, 2 * kPageBytes)));
  client_->StoreIn(mapping().fd());
  for (uint64_t at = kMiB; at < 8 * kMiB && Has(0) && Has(kPageBytes); at += 256 * kKiB) {
    ASSERT_TRUE(IsOk(client_->Sync(file_)));
    engine_->Settle();
    ASSERT_TRUE(IsOk(engine_->Run(Ask(shard().owner, [&] {
      const uint64_t verdicts = client_->verdicts();
      EXPECT_TRUE(IsOk(client_->Write(file_, kPageBytes - 5, "both pages")));
      EXPECT_EQ(client_->verdicts(), verdicts);
      // One gets new bytes, and the other its old ones back.
      Store(kPageBytes - 5, std::to_string(at).substr(0, 5));
      Store(kPageBytes, bytes_.substr(kPageBytes, 5));
      return shard().pager.Fill(*shard().files.Find(file_), {at, at + 256 * kKiB});
    }))));
  }
  FaultFrom(kMiB);
  engine_->Wait(kSecondNs);
  FaultFrom(kMiB);
  EXPECT_FALSE(Has(0));
  const std::string found = ReadFile("file");
  EXPECT_EQ(found.substr(kPageBytes - 5, 10), bytes_.substr(kPageBytes - 5, 10));
}

TEST_P(PagerTest, PinnedPagesStayUpToALimit) {
  MapNewFile(20 * kMiB, shm::kCallPaged, {.max_mapped_bytes = 4 * kMiB});
  PinRange({0, 5 * kMiB});
  ASSERT_TRUE(IsOk(Fault(0, 5 * kMiB)));
  FaultFrom(5 * kMiB);
  for (uint64_t at = 0; at < 5 * kMiB; at += kPageBytes) ASSERT_TRUE(Has(at)) << at;
  PinRange({0, 20 * kMiB});
  EXPECT_EQ(Fault(0, 20 * kMiB).code(), ENOMEM);
  PinRange({});
  engine_->Wait(2 * kSecondNs);
  EXPECT_LT(mapping().memory_bytes(), 4 * kMiB);
}

TEST_P(PagerTest, PagesOutlastTheirProgramForAWhileAndThenFreeTheirFrames) {
  MapNewFile(kMiB / 2, shm::kCallPaged);
  FaultFrom(0);
  client_->Release(reference_);
  engine_->Wait(5 * kSecondNs);
  EXPECT_TRUE(Has(0));
  const UniqueFd kept(dup(mapping().fd()));
  engine_->Wait(40 * kSecondNs);
  EXPECT_EQ(shard().mapped_pages.borrowed(), 0U);
  EXPECT_EQ(lseek(kept.get(), 0, SEEK_END), 0);
}

TEST_P(PagerTest, AWriteWaitsOnlyIfItsPageIsThere) {
  MapNewFile(2 * kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(client_->Write(file_, 0, std::string(kPageBytes, 'a'))));
  ASSERT_TRUE(IsOk(Fault(0, kPageBytes)));
  engine_->Settle();
  const uint64_t verdicts = client_->verdicts();
  ASSERT_TRUE(IsOk(client_->Write(file_, kMiB, "elsewhere")));
  EXPECT_EQ(client_->verdicts(), verdicts);
  ASSERT_TRUE(IsOk(client_->Write(file_, 0, "shown")));
  ASSERT_TRUE(IsOk(Fault(kMiB)));
  for (const auto& [at, text] :
       {std::pair<uint64_t, std::string>(0, "shown"), {kMiB, "elsewhere"}}) {
    std::string found(text.size(), '\0');
    ASSERT_TRUE(IsOk(mapping().Load(at, std::as_writable_bytes(std::span(found)))));
    EXPECT_EQ(found, text);
  }
}

TEST_P(PagerTest, WhatAWriterStoredBeforeItDiedBecomesTheFiles) {
  MapNewFile(kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0)));
  {
    SimClient writer(*engine_);
    BeginStoring(writer, "half");
  }
  engine_->Wait(5 * kSecondNs);
  CutPower();
  EXPECT_TRUE(ReadFile("file") == bytes_);
}

TEST_P(PagerTest, SoDoesWhatAWriterStoredThatNeverGoesOn) {
  MapNewFile(kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0)));
  SimClient writer(*engine_);
  BeginStoring(writer, "half");
  engine_->Wait(5 * kSecondNs);
  EXPECT_TRUE(ReadFile("file") == bytes_);
}

TEST_P(PagerTest, WhatAWriterStoredIsNotEvictedBeforeItsDeathIsKnown) {
  MapNewFile(12 * kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0)));
  {
    SimClient writer(*engine_);
    BeginStoring(writer, "half");
    FaultFrom(kMiB);
  }
  engine_->Wait(5 * kSecondNs);
  EXPECT_TRUE(ReadFile("file") == bytes_);
}

TEST_P(PagerTest, AStoredWriteThatAnotherOvertakesNeedsItsWriterNoMore) {
  MapNewFile(kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0)));
  ASSERT_NO_FATAL_FAILURE(WriteAndDie(
      "first", Counter::kEnd, [this] { EXPECT_TRUE(IsOk(client_->Write(file_, 0, "second"))); }));
  ExpectFileToStartAsMapped(kPageBytes);
}

TEST_P(PagerTest, AStoredWriteThatAFillOvertakesNeedsItsWriterNoMore) {
  MapNewFile(kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0, kPageBytes)));
  ASSERT_FALSE(Has(kPageBytes));
  ASSERT_NO_FATAL_FAILURE(WriteAndDie(std::string(2 * kPageBytes, 'w'), Counter::kEnd, [this] {
    EXPECT_TRUE(IsOk(Fault(kPageBytes, kPageBytes)));
  }));
  ExpectFileToStartAsMapped(2 * kPageBytes);
}

TEST_P(PagerTest, AStoredWriteDoesNotUndoALaterStoreThatWasFoundFirst) {
  MapNewFile(kMiB, shm::kCallPaged);
  ASSERT_TRUE(IsOk(Fault(0)));
  ASSERT_NO_FATAL_FAILURE(WriteAndDie("first", Counter::kStep, [this] {
    {
      SimClient rival(*engine_);
      BeginStoring(rival, "second");
    }
    engine_->Wait(5 * kSecondNs);
  }));
  ExpectFileToStartAsMapped(kPageBytes);
}

TEST_P(PagerTest, AFileThatOutgrowsMemoryUnderAWholeMappingFailsTheWrite) {
  MapNewFile(kMiB, 0, {.max_mapped_bytes = 6 * kMiB});
  const std::string piece = Noise(100'000);
  Status written;
  for (int count = 0; count < 200 && written.ok(); ++count) {
    written = client_->Write(file_, fs::Write::kAppend, piece);
  }
  EXPECT_EQ(written.code(), ENOMEM);
  EXPECT_LE(mapping().memory_bytes(), 6 * kMiB);
  EXPECT_GT(mapping().memory_bytes(), 5 * kMiB);
  EXPECT_TRUE(IsOk(client_->Write(file_, 0, piece)));
}

}  // namespace
}  // namespace evfs
