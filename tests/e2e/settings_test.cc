// Settings files, with several mounts in one program, and `evfs doctor`.
#include <filesystem>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class ConfTest : public VolumeTest {
 protected:
  // The usual volume and a second one, named by a relative path from a folder of its own.
  void SetUp() override {
    VolumeTest::SetUp();
    if (IsSkipped()) return;
    std::filesystem::create_directory(Path("etc"));
    ASSERT_TRUE(Succeeds(Evfs({"mkfs", "etc/se\"cond.img", "--size", "64M"})));
    WriteFile(Path("etc/evfs.conf"),
              "\ufeffCache = \"8 MB\"\r\n[first]\r\ndevice = ../volume.img\r\nmount = " + mount() +
                  "\r\n[" + second() + "]\r\ndevice = pmem:se\"cond.img \r\ncache = 12m\r\n");
    for (const char* name : {"EVFS_DEVICE", "EVFS_MOUNT", "EVFS_CACHE"}) environment().erase(name);
    environment()["EVFS_CONF"] = "etc/evfs.conf";
    environment()["A"] = mount();
    environment()["B"] = second();
  }
  void TearDown() override {
    if (!IsSkipped()) {
      environment().erase("EVFS_CONF");
      EXPECT_TRUE(Succeeds(Evfs({"stop", "etc/se\"cond.img"})));
      EXPECT_FALSE(std::filesystem::exists(second()));
    }
    VolumeTest::TearDown();
  }

  std::string second() const { return Path("second"); }
};
EVFS_TEST_EACH_DRIVER(ConfTest);

TEST_P(ConfTest, OneProgramUsesSeveralMounts) {
  // The engines start from another folder, and files of both stay open across an exec.
  EXPECT_TRUE(Prints(Shell("cd /; sh -c 'seq 5 > $A/f; mkdir $B/d; cd $B/d; mv $A/f g; ls $A;"
                           "exec 3<g 4>$A/h; exec cat <&3 >&4'; cd $A; cmp h ../second/d/g;"
                           "! ln h $B/h 2>/dev/null; wc -l < h"),
                     "5\n"));
  EXPECT_TRUE(Mentions(Evfs({"status", "--json", "volume.img"}), {"\"size_bytes\": 8388608"}));
  EXPECT_TRUE(
      Mentions(Evfs({"status", "--json", "etc/se\"cond.img"}), {"\"size_bytes\": 12582912"}));
  EXPECT_TRUE(Refuses(Evfs({"status"}), {"several mounts"}));
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
  EXPECT_EQ(Evfs({"status", "volume.img"}).status, 3);
  EXPECT_EQ(Evfs({"status", "etc/se\"cond.img"}).status, 3);
}

TEST_P(ConfTest, RunSyncsEveryMount) {
  environment().erase("EVFS_CONF");
  ASSERT_TRUE(Succeeds(Evfs({"run", "--conf", "etc/evfs.conf", "--", "sh", "-c",
                             "cd /; echo a > $A/f; echo b | tee $B/f"})));
  for (const char* device : {"volume.img", "etc/se\"cond.img"}) {
    ASSERT_TRUE(Succeeds(Execute({{"sh", "-c", "kill -9 $(echo \"$0\" | awk '/^pid/ {print $2}')",
                                   Evfs({"status", device}).out}})));
  }
  EXPECT_TRUE(Prints(Evfs({"run", "--conf", "etc/evfs.conf", "--", "sh", "-c", "cat $A/f $B/f"}),
                     "a\nb\n"));
}

TEST_P(ConfTest, AVariableMovesOneMountAndLeavesTheOther) {
  ASSERT_TRUE(Succeeds(Shell("echo a > $A/f; echo b > $B/f")));
  environment()["EVFS_DEVICE"] = "volume.img";
  environment()["EVFS_MOUNT"] = Path("moved");
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f $B/f; test ! -e $A"), "a\nb\n"));
}

TEST_P(ConfTest, AMistakeStopsProgramsAndNamesItsLine) {
  WriteFile(Path("etc/evfs.conf"), "[" + mount() + "]\ndevice = ../volume.img\ncach = 4G\n");
  EXPECT_TRUE(Refuses(Evfs({"run", "--", "true"}), {"evfs.conf:3", "cach"}));
  EXPECT_TRUE(Refuses(Preloaded({"true"}), {"evfs.conf:3", "cach"}));

  WriteFile(Path("etc/evfs.conf"), "[" + mount() + "]\ndevice = ../volume.img\ncache = lots\n");
  EXPECT_TRUE(Refuses(Shell("test -e $A"), {"evfs.conf:3", "not a size"}));
  WriteFile(Path("etc/evfs.conf"), "\ndevice = nvme:1\n");
  EXPECT_TRUE(Refuses(Evfs({"serve"}), {"evfs.conf:2", "no NVMe address"}));
  environment()["EVFS_CONF"] = "missing.conf";
  EXPECT_TRUE(Refuses(Preloaded({"true"}), {"missing.conf", "EVFS_CONF"}));
}

TEST_P(ConfTest, TheDoctorExaminesEveryMountAndChangesNothing) {
  Command serve = EvfsCommand({"serve", "volume.img"});
  Process engine(serve);
  ASSERT_TRUE(engine.WaitForOutput("ready"));
  const std::string before = ReadFile(Path("etc/se\"cond.img"));
  EXPECT_TRUE(Mentions(Evfs({"doctor"}),
                       {"an engine is serving", "holds a volume", "msync", "Nothing is lacking"}));
  EXPECT_TRUE(ReadFile(Path("etc/se\"cond.img")) == before);
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
}

TEST_P(ConfTest, TheDoctorSaysHowToMendEachLack) {
  environment().erase("EVFS_POLLERS");
  WriteFile(Path("etc/notes"), "no volume\n");
  WriteFile(Path("etc/evfs.conf"),
            "[/a]\ndevice = missing.img\n[/b]\ndevice = notes\n"
            "[/c]\ndevice = ../volume.img\ncpus = 1023\n[/d]\ndevice = bdev:array\n");
  const Outcome outcome = Evfs({"doctor"});
  EXPECT_EQ(outcome.status, 1);
  const char* spdk_lack = driver() == "spdk" ? "name it in EVFS_SPDK_CONF"
                          : HaveSpdk()       ? "set EVFS_DRIVER=spdk"
                                             : "SPDK_DIR";
  for (const char* phrase : {"missing.img does not exist; create it", "notes is not an EvFS volume",
                             "processor 1023", spdk_lack, "Lacks to mend: 4"}) {
    EXPECT_NE(outcome.out.find(phrase), std::string::npos) << phrase << outcome;
  }
}

}  // namespace
}  // namespace evfs::test
