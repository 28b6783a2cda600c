// Names, and the devices that need no SPDK: images, block devices and persistent memory.
#include <sys/stat.h>

#include "evfs/bdev/device_name.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/blob/drivers.h"
#include "tests/programs/call_filter.h"
#include "tests/sim/host_disk.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

Status OpenStatus(const std::string& name) { return OpenDevice(name).status(); }
Status BlankStatus(const std::string& name, std::optional<uint64_t> size_bytes,
                   bool force = false) {
  return OpenBlankDevice(name, size_bytes, force).status();
}

// Each driver makes a store through `name`, and each reads it through `other_name`.
void ExpectHoldsAStore(const std::string& name, const std::string& other_name,
                       std::optional<uint64_t> size_bytes) {
  bool used = false;
  for (Driver* writer : blobstore::AllDrivers()) {
    ASSERT_TRUE(IsOk(RunJob(*writer, OpenBlankDevice(name, size_bytes, used), MakeStampedStore)));
    used = true;
    EXPECT_THAT(BlankStatus(name, size_bytes), FailsWith(EEXIST, "--force"));
    for (Driver* reader : blobstore::AllDrivers()) {
      EXPECT_TRUE(IsOk(RunJob(*reader, OpenDevice(other_name), CheckStampedStore)));
    }
  }
  const auto held = OpenDevice(name);
  EXPECT_THAT(OpenStatus(other_name), FailsWith(EBUSY, "is in use"));
  EXPECT_THAT(BlankStatus(other_name, size_bytes, true), FailsWith(EBUSY, "is in use"));
}

TEST(DeviceNameTest, ReadsEachKind) {
  EXPECT_EQ(ParseDeviceName("./nvme:x")->kind, DeviceKind::kFile);
  EXPECT_EQ(ParseDeviceName("bdev:a \"b\"")->target, "a \"b\"");
  EXPECT_EQ(ParseDeviceName("nvme:0000:01:00.0")->target, "0000:01:00.0");
  EXPECT_EQ(ParseDeviceName("nvme:5E:0.7")->target, "0000:5e:00.7");
  const auto parts = [](const std::string& text) {
    const DeviceName name = *ParseDeviceName(text);
    return fmt::format("{} {} {}", name.target, name.port, name.nqn);
  };
  EXPECT_EQ(parts("nvme:tcp://host:1/nqn.a:b/c"), "host 1 nqn.a:b/c");
  EXPECT_EQ(parts("nvme:tcp://[::1]/nqn.a"), "::1 4420 nqn.a");

  const DeviceName rbd = *ParseDeviceName("rbd:p/n/i@s");
  EXPECT_EQ(rbd.pool + rbd.pool_namespace + rbd.target + rbd.snapshot, "pnis");
  EXPECT_EQ(ParseDeviceName("rbd:p/i")->target, "i");

  const std::string here = std::filesystem::current_path() / "a";
  EXPECT_EQ(AbsoluteDeviceName("a"), here);
  EXPECT_EQ(AbsoluteDeviceName("pmem:a"), "pmem:" + here);
  EXPECT_EQ(AbsoluteDeviceName("bdev:a"), "bdev:a");
  EXPECT_EQ(DevicePath("pmem:/a"), "/a");
  EXPECT_EQ(DevicePath("nvme:01:00.0"), std::nullopt);
}

TEST(DeviceNameTest, SaysHowToWriteABadOne) {
  for (const char* text : {"rbd:",
                           "rbd:i",
                           "rbd:/i",
                           "rbd:p/",
                           "rbd:p/i@",
                           "rbd:p/n/i/x",
                           "rbd:p//i",
                           "pmem:",
                           "bdev:",
                           "nvme:",
                           "nvme:/dev/nvme0n1",
                           "nvme:01:20.0",
                           "nvme:01:00.8",
                           "nvme:01:00",
                           "nvme:0:01:00.0x",
                           "nvme:rdma://h/nqn.a",
                           "nvme:tcp://",
                           "nvme:tcp://h",
                           "nvme:tcp://:1/nqn.a",
                           "nvme:tcp://h:0/nqn.a",
                           "nvme:tcp://h:65536/nqn.a",
                           "nvme:tcp://h:1x/nqn.a",
                           "nvme:tcp://[::1/nqn.a",
                           "nvme:tcp://h:1/disk"}) {
    EXPECT_THAT(CheckDeviceName(text), FailsWith(EINVAL, "; write it as")) << text;
  }
  EXPECT_THAT(CheckDeviceName("nvme:tcp://h/nqn." + std::string(220, 'x')),
              FailsWith(EINVAL, "too long"));
}

class DeviceTest : public FolderTest {};

TEST_F(DeviceTest, AnImageHoldsAStoreAndIsPrivateAndAllocated) {
  ExpectHoldsAStore(Path("image"), Path("image"), 64 * kMiB);
  struct stat about{};
  ASSERT_EQ(stat(Path("image").c_str(), &about), 0);
  EXPECT_EQ(about.st_mode & 0777, 0600);
  EXPECT_GE(about.st_blocks * S_BLKSIZE, 64 * kMiB);
}

TEST_F(DeviceTest, RefusesWhatIsNoDeviceAndCreatesNothing) {
  for (const std::string kind : {"", "pmem:"}) {
    EXPECT_THAT(OpenStatus(kind + Path("new")), FailsWith(ENOENT, "evfs mkfs " + kind + "/"));
    EXPECT_THAT(BlankStatus(kind + Path("new"), kMiB), FailsWith(EINVAL, "at least 32M"));
    EXPECT_THAT(BlankStatus(kind + Path("new"), kGiB << 30), FailsWith(ENOSPC, "smaller size"));
    EXPECT_THAT(BlankStatus(kind + Path("no/new"), kGiB), FailsWith(ENOENT, "cannot create"));
    EXPECT_THAT(OpenStatus(kind + Path("")), FailsWith(kind.empty() ? ENOTBLK : ENODEV, "neither"));
    EXPECT_TRUE(std::filesystem::is_empty(Path("")));
  }
  EXPECT_THAT(OpenStatus("pmem:" + WriteFile("empty", "")), FailsWith(EMEDIUMTYPE, "is empty"));
  EXPECT_THAT(BlankStatus(WriteFile("notes", "text"), kGiB), FailsWith(EEXIST, "--force"));
  EXPECT_EQ(std::filesystem::file_size(Path("notes")), 4);
  EXPECT_THAT(BlankStatus("bdev:a", kGiB), FailsWith(EINVAL, "leave out --size"));
}

TEST_F(DeviceTest, ABlockDeviceHoldsAStoreWithEitherSectorSize) {
  for (const unsigned sector_bytes : {512, 4096}) {
    const test::LoopDevice loop(BlankFile("disk", 64 * kMiB + 512), sector_bytes);
    if (loop.path().empty()) GTEST_SKIP() << loop.kWhyMissing;
    EXPECT_THAT(BlankStatus(loop.path(), kGiB), FailsWith(EINVAL, "leave out --size"));
    ExpectHoldsAStore(loop.path(), loop.path(), std::nullopt);
    EXPECT_TRUE(
        IsOk(RunJob(*SteppedDriver("builtin"), OpenDevice(Path("disk")), CheckStampedStore)));
    // As a mounted file system holds it.
    const UniqueFd exclusive(open(loop.path().c_str(), O_RDONLY | O_EXCL));
    ASSERT_TRUE(exclusive.valid());
    EXPECT_THAT(OpenStatus(loop.path()), FailsWith(EBUSY, "is in use"));
  }
}

TEST_F(DeviceTest, PmemOnAnOrdinaryFileHoldsAStore) {
  ExpectHoldsAStore("pmem:" + Path("pmem"), Path("pmem"), 64 * kMiB);
}

// libpmem reads the variable once.
using DeviceDeathTest = DeviceTest;
TEST_F(DeviceDeathTest, PmemWithNonTemporalStoresHoldsAStore) {
  const auto make = [&] {
    setenv("PMEM_IS_PMEM_FORCE", "1", 1);
    const auto device = OpenBlankDevice("pmem:" + Path("pmem"), 64 * kMiB, false);
    _exit(RunJob(*SteppedDriver("builtin"), device, MakeStampedStore).code());
  };
  EXPECT_EXIT(make(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(IsOk(RunJob(*SteppedDriver("builtin"), OpenDevice(Path("pmem")), CheckStampedStore)));
}

TEST_F(DeviceDeathTest, WithoutIoUringAnImageAndABlockDeviceHoldAStore) {
  const test::LoopDevice loop(BlankFile("disk"), 4096);
  for (const std::string& name : {BlankFile("image"), loop.path()}) {
    if (name.empty()) GTEST_SKIP() << loop.kWhyMissing;
    const auto make = [&] {
      EVFS_CHECK(test::EnterContainerFilter());
      const auto device = OpenBlankDevice(name, std::nullopt, false);
      EVFS_CHECK(device.ok() && (*device)->interface() == "aio");
      _exit(RunJob(*SteppedDriver("builtin"), device, MakeStampedStore).code());
    };
    EXPECT_EXIT(make(), testing::ExitedWithCode(0), "");
    EXPECT_TRUE(IsOk(RunJob(*SteppedDriver("builtin"), OpenDevice(name), CheckStampedStore)));
  }
}

TEST_F(DeviceTest, AReadOnlyDeviceKeepsWritesInMemory) {
  const std::string image = BlankFile("image");
  for (const std::string kind : {"", "pmem:"}) {
    const auto device = OpenDevice(kind + image, {.read_only = true});
    EXPECT_TRUE(IsOk(RunJob(*SteppedDriver("builtin"), device, MakeStampedStore)));
    EXPECT_TRUE(IsOk(RunJob(*SteppedDriver("builtin"), device, CheckStampedStore)));
    EXPECT_THAT(OpenStatus(image), FailsWith(EBUSY, "is in use"));
    EXPECT_TRUE(IsOk(OpenDevice(image, {.read_only = true}).status()));
  }
  EXPECT_TRUE(IsOk(BlankStatus(image, std::nullopt)));
}

class HostDiskTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(HostDiskTest);

TEST_P(HostDiskTest, AFullOneCannotHurtANewImageAndIsACleanErrorUnderASparseOne) {
  const test::SmallDisk disk("80m");
  if (!disk.valid()) GTEST_SKIP() << disk.kWhyMissing;
  const auto fill = [&] {
    std::ofstream(disk.Path("filler"), std::ios::app) << std::string(80 * kMiB, 'x');
  };
  const std::string image = disk.Path("image");
  EXPECT_THAT(BlankStatus(image, 81 * kMiB), FailsWith(ENOSPC, "80M free"));
  ASSERT_TRUE(IsOk(BlankStatus(image, 64 * kMiB)));
  fill();
  ASSERT_TRUE(IsOk(RunJob(driver(), OpenDevice(image), MakeStampedStore)));

  // Holes where the next root and the free clusters are, as a sparse copy would have.
  const UniqueFd file(open(image.c_str(), O_RDWR));
  const auto punch = [&](off_t offset, off_t bytes) {
    ASSERT_EQ(fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes), 0);
  };
  punch(blobstore::MetadataOffset(SimImage(64 * kMiB), 1), kPageBytes);
  punch(21 * kMiB, 42 * kMiB);
  fill();
  EXPECT_THAT(OpenStatus("pmem:" + image), FailsWith(ENOSPC, "free some space"));
  {
    const auto device = OpenDevice(image);
    const auto run = [&](auto task) { return RunTask(driver(), **device, std::move(task)); };
    const auto store = run(driver().Load(**device));
    ASSERT_TRUE(IsOk(store.status()));
    const BlobId id = blobstore::IdOfRoot(0);
    ASSERT_TRUE(IsOk(run((*store)->Resize(id, 30))));
    EXPECT_THAT(run(blobstore::WriteStamp(**store, id, "data", 29)),
                FailsWith(ENOSPC, "the disk that holds the image is full"));
    EXPECT_THAT(run(blobstore::CreateOnly(**store, "more", 1)),
                FailsWith(EIO, "the disk that holds the image is full"));
    EXPECT_EQ(run((*store)->Close()).code(), EIO);
  }
  EXPECT_TRUE(IsOk(RunJob(driver(), OpenDevice(image), CheckStampedStore)));
}

TEST_F(DeviceTest, SaysWhatKeepsItFromAPcieDrive) {
  const std::string drive = "sys/bus/pci/devices/0000:01:00.0/";
  const auto inspect = [&] { return InspectPcieDrive(*ParseDeviceName("nvme:01:00.0"), Path("")); };
  const auto link = [&](const std::string& name, const std::string& target) {
    std::filesystem::remove(Path(drive + name));
    std::filesystem::create_symlink(Path(target), Path(drive + name));
  };
  EXPECT_THAT(inspect(), FailsWith(ENODEV, "no such PCI device"));
  WriteFile(drive + "class", "0x020000\n");
  EXPECT_THAT(inspect(), FailsWith(ENODEV, "no NVMe controller"));
  WriteFile(drive + "class", "0x010802\n");
  EXPECT_THAT(inspect(), FailsWith(EBUSY, "bound to no driver"));
  link("driver", "nvme");
  EXPECT_THAT(inspect(), FailsWith(EBUSY, "held by the kernel's nvme driver"));
  link("driver", "uio_pci_generic");
  EXPECT_THAT(inspect(), FailsWith(ENOMEM, "96 free huge pages"));
  link("driver", "vfio-pci");
  link("iommu_group", "groups/7");
  EXPECT_THAT(inspect(), FailsWith(EACCES, "/dev/vfio/7"));
  WriteFile("groups/7/name", "vfio-noiommu\n");
  EXPECT_THAT(inspect(), FailsWith(ENOMEM, "has no IOMMU"));
  WriteFile("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "128\n");
  EXPECT_THAT(inspect(), FailsWith(ENOENT, "mount hugetlbfs"));

  // One lack does not hide the next.
  link("driver", "nvme");
  WriteFile("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "0\n");
  const auto needs = ListPcieNeeds(*ParseDeviceName("nvme:01:00.0"), Path("")).needs;
  ASSERT_EQ(needs.size(), 5U);
  EXPECT_THAT(needs[1].status, FailsWith(EBUSY, "vfio-pci"));
  EXPECT_THAT(needs[2].status, FailsWith(ENOMEM, "nr_hugepages"));
  EXPECT_THAT(needs[3].status, FailsWith(ENOENT, "hugetlbfs"));
}

#ifndef EVFS_HAVE_SPDK
TEST_F(DeviceTest, ABuildWithoutSpdkSaysSo) {
  for (const char* name : {"bdev:a", "nvme:01:00.0", "nvme:tcp://127.0.0.1/nqn.a"}) {
    EXPECT_THAT(OpenStatus(name), FailsWith(ENOTSUP, "SPDK_DIR"));
  }
  EXPECT_THAT(MakeDriver("spdk").status(), FailsWith(ENOTSUP, "SPDK_DIR"));
}
#endif

}  // namespace
}  // namespace evfs
