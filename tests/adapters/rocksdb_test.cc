// What is particular to the RocksDB backend.
#include <fmt/core.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/statistics.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "evfs/adapters/rocksdb/evfs_rocksdb.h"
#include "tests/adapters/adapter_test.h"
#include "tests/databases/open_rocksdb.h"

namespace evfs::test {
namespace {

constexpr int kKeys = 4000;

testing::AssertionResult Ok(const rocksdb::Status& status) {
  return testing::AssertionResult(status.ok()) << status.ToString();
}

std::string Key(int index) { return fmt::format("{:08}", index); }
std::string Value(int index) { return Noise(1000, index); }

class RocksDbTest : public AdapterTest {
 protected:
  void TearDown() override {
    database_.reset();
    AdapterTest::TearDown();
  }

  rocksdb::FileSystem& files() {
    if (files_ == nullptr) {
      EXPECT_TRUE(Ok(NewRocksDbFileSystem(image(), &files_)));
      env_ = rocksdb::NewCompositeEnv(files_);
    }
    return *files_;
  }
  rocksdb::Status OpenDatabase() {
    files();
    database_.reset();
    options_.env = env_.get();
    options_.create_if_missing = true;
    return OpenInto(options_, "/db", database_);
  }

  // Runs one of RocksDB's tools with the backend loaded.
  Outcome Tool(Arguments arguments, const std::string& uri = "") {
    arguments.insert(arguments.begin() + 1,
                     "--fs_uri=" + (uri.empty() ? "evfs://" + image() : uri));
    Command command = PreloadedCommand(std::move(arguments));
    command.environment["LD_PRELOAD"] = BuildDirectory() + "/libevfs_rocksdb.so";
    return Execute(command);
  }

  rocksdb::Options options_;
  std::shared_ptr<rocksdb::FileSystem> files_;
  std::unique_ptr<rocksdb::Env> env_;
  std::unique_ptr<rocksdb::DB> database_;
};
EVFS_TEST_ONE_DRIVER(RocksDbTest);

TEST_P(RocksDbTest, StockToolsFillCheckpointBackUpAndRestore) {
  // If a tool went to the kernel, the fixture would find this path there.
  const std::string top = mount();
  ASSERT_TRUE(Succeeds(Shell("mkdir -p $EVFS_MOUNT/$EVFS_MOUNT")));
  const std::string db = "--db=" + top + "/db";
  ASSERT_TRUE(Mentions(
      Tool({"db_bench", db, "--benchmarks=fillseq,compact,readrandom", "--num=20000",
            "--write_buffer_size=262144", "--bytes_per_sync=65536", "--wal_bytes_per_sync=65536"}),
      {"(20000 of 20000 found)"}));
  const Outcome original = Tool({"ldb", db, "--hex", "scan"});
  ASSERT_EQ(std::ranges::count(original.out, '\n'), 20000) << original.err;

  ASSERT_TRUE(Succeeds(Tool({"ldb", db, "checkpoint", "--checkpoint_dir=" + top + "/checkpoint"})));
  EXPECT_TRUE(Prints(Shell("stat -c %h $EVFS_MOUNT/$EVFS_MOUNT/checkpoint/*.sst | uniq"), "2\n"));
  EXPECT_TRUE(Tool({"ldb", "--db=" + top + "/checkpoint", "--hex", "scan"}).out == original.out);

  for (const bool inside : {true, false}) {
    const std::string copy = "--db=" + top + (inside ? "/from-volume" : "/from-kernel");
    const std::string folder = "--backup_dir=" + (inside ? top : kernel_dir()) + "/backup";
    const std::string uri = "--backup_fs_uri=" + (inside ? "evfs://" + image() : "posix://");
    ASSERT_TRUE(Succeeds(Tool({"ldb", db, "backup", folder, uri})));
    ASSERT_TRUE(Succeeds(Tool({"ldb", copy, "restore", folder, uri})));
    EXPECT_TRUE(Tool({"ldb", copy, "--hex", "scan"}).out == original.out);
  }
}

TEST_P(RocksDbTest, AWrongUriNamesItsCause) {
  const auto refusal = [](const std::string& uri) {
    std::shared_ptr<rocksdb::FileSystem> made;
    return rocksdb::FileSystem::CreateFromString({}, uri, &made).ToString();
  };
  WriteFile(Path("junk"), std::string(1 << 20, 'j'));
  EXPECT_EQ(refusal("evfs://" + image()), "OK");
  EXPECT_EQ(refusal("evfs://"), "OK");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "evfs://DEVICE", refusal("evfs:" + image()));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "evfs://DEVICE", refusal("evfs"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "not an EvFS", refusal("evfs://" + Path("junk")));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "evfs mkfs", refusal("evfs://" + Path("none")));
}

TEST_P(RocksDbTest, EachKindOfTableIsReadWithAllowMmapReads) {
  options_.allow_mmap_reads = true;
  options_.prefix_extractor.reset(rocksdb::NewNoopTransform());
  for (const bool plain : {false, true}) {
    options_.table_factory.reset(plain ? rocksdb::NewPlainTableFactory()
                                       : rocksdb::NewBlockBasedTableFactory());
    ASSERT_TRUE(Ok(OpenDatabase()));
    for (int i = 0; i < kKeys; ++i) ASSERT_TRUE(Ok(database_->Put({}, Key(i), Value(i))));
    ASSERT_TRUE(Ok(database_->Flush({})));
    for (int i = 0; i < kKeys; ++i) {
      std::string value;
      ASSERT_TRUE(Ok(database_->Get({}, Key(i), &value)));
      ASSERT_EQ(value, Value(i));
    }
    const std::string name = database_->GetName();
    database_.reset();
    ASSERT_TRUE(Ok(rocksdb::DestroyDB(name, options_)));
  }
}

TEST_P(RocksDbTest, BatchesAndAsynchronousScansReadRightWithAndWithoutDirectIo) {
  setenv("EVFS_CACHE", "4M", 1);
  for (const bool direct : {false, true}) {
    options_.use_direct_reads = options_.use_direct_io_for_flush_and_compaction = direct;
    options_.statistics = rocksdb::CreateDBStatistics();
    ASSERT_TRUE(Ok(OpenDatabase()));
    for (int i = 0; i < kKeys; ++i) ASSERT_TRUE(Ok(database_->Put({}, Key(i), Value(i))));
    ASSERT_TRUE(Ok(database_->CompactRange({}, nullptr, nullptr)));
    rocksdb::ReadOptions reading;
    reading.fill_cache = false;

    std::vector<std::string> keys;
    for (int i = 0; i < kKeys; i += 37) keys.push_back(Key(i));
    const std::vector<rocksdb::Slice> slices(keys.begin(), keys.end());
    std::vector<rocksdb::PinnableSlice> values(keys.size());
    std::vector<rocksdb::Status> statuses(keys.size());
    database_->MultiGet(reading, database_->DefaultColumnFamily(), keys.size(), slices.data(),
                        values.data(), statuses.data());
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_TRUE(Ok(statuses[i]));
      ASSERT_TRUE(values[i] == Value(std::stoi(keys[i])));
    }

    // Each stretch is read by another thread, and each seek abandons what was read ahead.
    reading.async_io = reading.adaptive_readahead = true;
    const std::unique_ptr<rocksdb::Iterator> at(database_->NewIterator(reading));
    for (const int start : {0, 3000, 1000, 2000}) {
      at->Seek(Key(start));
      std::jthread([&] {
        for (int i = start; i < start + 700; ++i, at->Next()) {
          ASSERT_TRUE(at->Valid() && at->value() == Value(i)) << at->status().ToString();
        }
      }).join();
    }
    rocksdb::HistogramData asynchronous = {};
    options_.statistics->histogramData(rocksdb::ASYNC_READ_BYTES, &asynchronous);
    EXPECT_GT(asynchronous.count, 0);
    EXPECT_EQ(EngineNumber("direct_pages") > 0, direct);
  }
}

TEST_P(RocksDbTest, ReadAsyncReturnsBeforeTheEngineAnswers) {
  const std::string content = Noise(1 << 20, 1);
  files();
  ASSERT_TRUE(Ok(rocksdb::WriteStringToFile(env_.get(), content, "/f", /*should_sync=*/true)));
  std::unique_ptr<rocksdb::FSRandomAccessFile> file;
  ASSERT_TRUE(Ok(files().NewRandomAccessFile("/f", {}, &file, nullptr)));
  ASSERT_TRUE(Ok(file->InvalidateCache(0, 0)));
  const auto engine = static_cast<pid_t>(EngineNumber("pid").value());
  ASSERT_EQ(kill(engine, SIGSTOP), 0);
  std::string fetched(content.size(), '\0');
  std::vector<void*> handles(64);
  rocksdb::IOHandleDeleter deleter;
  size_t reported = 0;
  for (size_t at = 0; void*& handle : handles) {
    rocksdb::FSReadRequest request;
    request.offset = at;
    request.len = 1 << 14;
    request.scratch = &fetched[at];
    const auto count = [&](const auto& done, void*) { reported += done.result.size(); };
    EXPECT_TRUE(Ok(file->ReadAsync(request, {}, count, nullptr, &handle, &deleter, nullptr)));
    at += request.len;
  }
  EXPECT_EQ(reported, 0);
  ASSERT_EQ(kill(engine, SIGCONT), 0);
  ASSERT_TRUE(Ok(files().Poll(handles, handles.size())));
  std::ranges::for_each(handles, deleter);
  EXPECT_EQ(reported, content.size());
  EXPECT_TRUE(fetched == content);

  ASSERT_TRUE(Ok(file->InvalidateCache(0, 0)));
  const uint64_t filled = EngineNumber("pages_filled").value();
  ASSERT_TRUE(Ok(file->Prefetch(0, content.size(), {}, nullptr)));
  EXPECT_TRUE(Eventually([&] { return EngineNumber("pages_filled") == filled + 256; }));
}

TEST_P(RocksDbTest, FailuresAreOfTheKindsThatTheKernelsFileSystemGives) {
  ASSERT_TRUE(Succeeds(Shell("mkdir -p $EVFS_MOUNT/" + kernel_dir())));
  const auto kinds = [top = kernel_dir()](rocksdb::FileSystem& system) {
    std::string all;
    const auto note = [&](const rocksdb::IOStatus& status) {
      all += fmt::format("{}.{} ", int{status.code()}, int{status.subcode()});
    };
    const std::string file = top + "/f";
    const std::string none = top + "/none";
    std::unique_ptr<rocksdb::FSWritableFile> writer;
    std::unique_ptr<rocksdb::FSSequentialFile> reader;
    std::unique_ptr<rocksdb::FSRandomRWFile> editor;
    std::vector<std::string> names;
    uint64_t number = 0;
    bool same = false;
    for (int times = 0; times < 2; ++times) {
      note(system.ReopenWritableFile(file, {}, &writer, nullptr));
      note(writer->Append("abc", {}, nullptr));
      note(writer->Close({}, nullptr));
    }
    note(system.NewRandomRWFile(file, {}, &editor, nullptr));
    note(editor->Write(1, "X", {}, nullptr));
    note(system.LinkFile(file, top + "/g", {}, nullptr));
    note(system.AreFilesSame(file, top + "/g", {}, &same, nullptr));
    note(system.NumFileLinks(file, {}, &number, nullptr));
    std::string content;
    note(rocksdb::ReadFileToString(&system, file, &content));
    all += fmt::format("{} {} {} ", content, same, number);
    note(system.NewSequentialFile(none, {}, &reader, nullptr));
    note(system.NewRandomRWFile(none, {}, &editor, nullptr));
    note(system.NewWritableFile(none + "/f", {}, &writer, nullptr));
    note(system.FileExists(none, {}, nullptr));
    note(system.FileExists(file + "/f", {}, nullptr));
    note(system.GetChildren(none, {}, &names, nullptr));
    note(system.GetFileSize(none, {}, &number, nullptr));
    note(system.DeleteFile(none, {}, nullptr));
    note(system.RenameFile(none, file, {}, nullptr));
    note(system.CreateDir(top, {}, nullptr));
    note(system.CreateDirIfMissing(top, {}, nullptr));
    note(system.CreateDirIfMissing(file, {}, nullptr));
    note(system.DeleteDir(top, {}, nullptr));
    return all;
  };
  EXPECT_EQ(kinds(files()), kinds(*rocksdb::FileSystem::Default()));
}

TEST_P(RocksDbTest, RecoversByItselfFromAFullVolume) {
  options_.write_buffer_size = 1 << 20;
  ASSERT_TRUE(Ok(OpenDatabase()));
  FillVolume("filler", 8 << 20);
  int written = 0;
  rocksdb::Status status;
  while ((status = database_->Put({}, Key(written), Value(written))).ok()) ++written;
  EXPECT_TRUE(status.IsNoSpace()) << status.ToString();
  for (int line = 0; line < 1000; ++line) {
    rocksdb::Error(database_->GetDBOptions().info_log, "%4000d", line);
  }
  ASSERT_EQ(evfs_unlink(volume(), "filler"), 0);
  ASSERT_TRUE(Eventually([&] { return database_->Put({}, "again", "yes").ok(); }));
  rocksdb::Error(database_->GetDBOptions().info_log, "still %s", "logging");
  EXPECT_TRUE(Succeeds(Shell("grep -q 'still logging' $EVFS_MOUNT/db/LOG")));
  ASSERT_TRUE(Ok(OpenDatabase()));
  for (std::string value; written-- > 0;) {
    ASSERT_TRUE(Ok(database_->Get({}, Key(written), &value)));
    ASSERT_TRUE(value == Value(written));
  }
}

}  // namespace
}  // namespace evfs::test
