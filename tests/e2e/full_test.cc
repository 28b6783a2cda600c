// Running out of space, in the volume and under it.
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class FullTest : public VolumeTest {
 protected:
  // Fills a small volume twice, with a restart and a deletion in between.
  void FillTwice(const std::string& shape, uint64_t least_bytes) {
    environment()["EVFS_CACHE"] = "16M";
    ASSERT_TRUE(Succeeds(Format("64M")));
    uint64_t accepted[2] = {};
    for (uint64_t& bytes : accepted) {
      const Outcome filled = Preloaded({Program("fill"), mount(), shape});
      ASSERT_TRUE(Succeeds(filled));
      bytes = std::stoull(filled.out);
      ASSERT_TRUE(KillEngine());
      ASSERT_TRUE(Succeeds(Preloaded({Program("fill"), mount(), shape, filled.out})));
      ASSERT_TRUE(Succeeds(Shell("find $EVFS_MOUNT -type f -delete")));
    }
    EXPECT_GE(accepted[0], least_bytes);
    EXPECT_GE(accepted[1], accepted[0] / 10 * 9);
  }
};
EVFS_TEST_EACH_DRIVER(FullTest);

TEST_P(FullTest, OneGrowingFile) { FillTwice("append", 32 << 20); }
TEST_P(FullTest, ManySmallFiles) { FillTwice("files", 24 << 20); }
// Each of these writes takes a cluster.
TEST_P(FullTest, ScatteredWrites) { FillTwice("scatter", 32 * 3000); }

TEST_P(FullTest, SeveralWritersAtOnce) {
  ASSERT_TRUE(Succeeds(Format("64M")));
  environment()["FILL"] = Program("fill");
  ASSERT_TRUE(Succeeds(Shell(R"(
    mkdir $EVFS_MOUNT/{append,scatter,files}
    for shape in append files scatter; do $FILL $EVFS_MOUNT/$shape $shape > $shape & pids+=($!); done
    for pid in ${pids[@]}; do wait $pid; done)")));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Succeeds(Shell(
      "for shape in append files scatter; do $FILL $EVFS_MOUNT/$shape $shape $(<$shape); done")));
}

TEST_P(FullTest, StoresThroughAMappingWaitForRoomAndEachOpenHearsOfIt) {
  ASSERT_TRUE(Succeeds(Format("64M")));
  ASSERT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", R"(
import contextlib, mmap, os, time
os.chdir(os.environ["EVFS_MOUNT"])
first, second = (os.open("mapped", os.O_RDWR | os.O_CREAT) for _ in range(2))
os.ftruncate(first, 8 << 20)
with contextlib.suppress(OSError), open("filler", "wb", 0) as filler:
    while True:
        filler.write(bytes(1 << 20))
with mmap.mmap(first, 0) as mapping:
    mapping.write(b"x" * (8 << 20))
time.sleep(1.2)
os.unlink("filler")
for fd in first, second:
    with contextlib.suppress(OSError):
        os.fsync(fd)
        raise SystemExit("fsync hid the failure")
    os.fsync(fd))"})));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("tr -cd x < $EVFS_MOUNT/mapped | wc -c"), "8388608\n"));
}

TEST_P(FullTest, NineTenthsOfFourGibibytesAreUsable) {
  ASSERT_TRUE(Succeeds(Format("4G")));
  const Outcome filled = Shell(R"(
    ! dd if=/dev/zero of=$EVFS_MOUNT/f bs=1M
    sync $EVFS_MOUNT/f
    stat -c %s $EVFS_MOUNT/f)");
  ASSERT_TRUE(Mentions(filled, {"No space left on device"}));
  EXPECT_GE(std::stoull(filled.out), (uint64_t{4} << 30) / 10 * 9);
}

// mkfs takes all of an image's space, so only a sparse copy of one can find the host full. The host
// is a small tmpfs in a private mount namespace.
TEST_P(FullTest, HostFillsUpUnderASparseImage) {
  if (!Execute({{"unshare", "--map-root-user", "--mount", "true"}}).ok()) {
    GTEST_SKIP() << "cannot make a mount namespace";
  }
  ASSERT_TRUE(Succeeds(Format("256M")));
  ASSERT_TRUE(Succeeds(Shell("seq 100000 > $EVFS_MOUNT/old")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  Command command = EvfsCommand({});
  command.arguments = {"unshare", "--map-root-user",   "--mount", "bash", "-euc",
                       R"(
    evfs=$0
    fails() { if "$@"; then echo "unexpected success: $*"; exit 1; fi; }
    mount -t tmpfs -o size=48M host kernel
    fails $evfs mkfs kernel/large.img --size 64M
    [ ! -e kernel/large.img ]

    cp --sparse=always volume.img kernel/sparse.img
    export EVFS_DEVICE=$PWD/kernel/sparse.img
    trap '$evfs stop' EXIT
    fails $evfs run -- dd if=/dev/urandom of=$EVFS_MOUNT/new bs=1M count=100 conv=fsync
    $evfs stop || true

    mount -o remount,size=300M kernel
    $evfs run -- sh -ec 'seq 100000 | cmp - $EVFS_MOUNT/old; seq 9 > $EVFS_MOUNT/new'
    $evfs stop
    cp $EVFS_DEVICE volume.img)",       command.arguments[0]};
  const Outcome outcome = Execute(command);
  EXPECT_TRUE(Mentions(outcome, {"give a smaller size"}));
  EXPECT_NE((outcome.err + EngineLog()).find("the disk that holds the image is full"),
            std::string::npos)
      << outcome;
}

}  // namespace
}  // namespace evfs::test
