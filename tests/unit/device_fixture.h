// What the tests of real devices share.
#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/open_device.h"
#include "tests/unit/store_fixture.h"

namespace evfs {

// Many overlapping requests of every shape, against a model. It leaves the device as it found it.
inline Task<Status> CheckDeviceContract(Device& device) {
  CO_TRY(co_await device.Connect());
  constexpr uint64_t kPages = 3000;
  const uint64_t start_bytes = device.size_bytes() - kPages * kPageBytes;
  const PageBuffer saved(kPages * kPageBytes);
  const PageBuffer model(saved.size());
  const PageBuffer back(saved.size());
  const iovec all_saved = saved.as_iovec();
  CO_TRY(co_await device.Read(start_bytes, std::span(&all_saved, 1)));

  std::mt19937_64 random(1);
  for (size_t at = 0; at < model.size(); at += 8) blobstore::StoreAt(model.bytes(), at, random());
  for (const IoDirection direction : {IoDirection::kWrite, IoDirection::kRead}) {
    std::byte* memory = (direction == IoDirection::kWrite ? model : back).data();
    std::vector<std::vector<iovec>> lists;
    TaskGroup requests;
    for (uint64_t page = 0; page < kPages;) {
      const uint64_t offset_bytes = start_bytes + page * kPageBytes;
      std::vector<iovec>& list = lists.emplace_back();
      const size_t buffers = lists.size() % 200 == 1 ? kMaxIoBuffers : 1 + random() % 2;
      while (list.size() < buffers && page < kPages) {
        const uint64_t pages = std::min(1 + random() % 2, kPages - page);
        list.push_back({memory + page * kPageBytes, pages * kPageBytes});
        page += pages;
      }
      requests.Spawn(Transfer(device, direction, offset_bytes, list));
    }
    requests.Spawn(device.Flush());
    CO_TRY(co_await requests.Join());
  }
  if (!std::ranges::equal(model.bytes(), back.bytes()))
    co_return Fail(EILSEQ, "other bytes came back");

  for (const uint64_t offset_bytes : {uint64_t{512}, start_bytes + kPageBytes}) {
    const Status status = co_await device.Write(offset_bytes, std::span(&all_saved, 1));
    if (status.code() != EINVAL) co_return Fail(EILSEQ, "a write at {} passed", offset_bytes);
  }
  CO_TRY(co_await device.Write(start_bytes, std::span(&all_saved, 1)));
  co_return co_await device.Flush();
}

// Formats, and leaves a blob of this many stamped clusters.
inline constexpr uint64_t kStampedClusters = 20;
inline Task<Status> MakeStampedStore(Driver& driver, Device& device) {
  CO_TRY(co_await CheckDeviceContract(device));
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store, co_await driver.Format(device));
  CO_TRY_ASSIGN(const BlobId id, co_await store->Create("data", 1));
  CO_TRY(co_await store->Resize(id, kStampedClusters));
  for (uint64_t i = 0; i < kStampedClusters; ++i) {
    CO_TRY(co_await blobstore::WriteStamp(*store, id, "data", i));
  }
  co_return co_await store->Close();
}

inline Task<Status> CheckStampedStore(Driver& driver, Device& device) {
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store, co_await driver.Load(device));
  Status status;
  for (uint64_t i = 0; i < kStampedClusters && status.ok(); ++i) {
    status = co_await blobstore::CheckStamp(*store, blobstore::IdOfRoot(0), "data", i);
  }
  CO_TRY(co_await store->Close());
  co_return status;
}

using Job = std::function<Task<Status>(Driver&, Device&)>;

inline Task<Status> ThenRelease(Task<Status> task, Device& device) {
  const Status status = co_await task;
  co_await device.Release();
  co_return status;
}

inline Status RunJob(Driver& driver, const Result<std::unique_ptr<Device>>& device,
                     const Job& job) {
  TRY(device.status());
  return RunTask(driver, **device, ThenRelease(job(driver, **device), **device));
}

// A failure with this code, and one line that has this text.
MATCHER_P2(FailsWith, code, text, "") {
  const std::string_view message = arg.status().message();
  *result_listener << "code " << arg.code() << ": " << message;
  return arg.code() == code && message.find(text) != message.npos &&
         message.find('\n') == message.npos;
}

class FolderTest : public testing::Test {
 protected:
  FolderTest() { EVFS_CHECK(mkdtemp(folder_.data()) != nullptr); }
  ~FolderTest() override { std::filesystem::remove_all(folder_); }

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  std::string WriteFile(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(Path(name)).parent_path());
    std::ofstream(Path(name)) << text;
    return Path(name);
  }
  std::string BlankFile(const std::string& name, uint64_t size_bytes = 64 * kMiB) const {
    std::filesystem::resize_file(WriteFile(name, ""), size_bytes);
    return Path(name);
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "evfs-test-XXXXXX";
};

}  // namespace evfs
