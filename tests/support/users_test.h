// The fixture of the tests that play several users, inside their sandbox.
#pragma once

#include <unistd.h>

#include <filesystem>

#include "tests/support/volume_test.h"

namespace evfs::test {

inline constexpr uid_t kOwner = 61001;
inline constexpr uid_t kStranger = 61002;
inline constexpr uid_t kMember = 61003;
inline constexpr gid_t kGroup = 61004;

// The image and the runtime folder are kOwner's.
class UsersTest : public VolumeTest {
 protected:
  // The build may be in a folder that only root can enter, so the users get copies.
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
    VolumeTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    std::filesystem::permissions(Path(""), std::filesystem::perms(0755));
    for (const char* name : {"evfs", "evfs-exec", "libevfs.so"}) {
      std::filesystem::copy_file(BuildDirectory() + "/" + name, Path(name));
      std::filesystem::permissions(Path(name), std::filesystem::perms(0755));
    }
    ASSERT_EQ(chown(image().c_str(), kOwner, kOwner), 0);
    ASSERT_EQ(chown(runtime().c_str(), kOwner, kOwner), 0);
    // A volume's root folder belongs to whoever made it.
    ASSERT_TRUE(Succeeds(Execute(As(kOwner, {Path("evfs"), "mkfs", image(), "--force"}))));
  }

  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_EQ(chown(runtime().c_str(), 0, 0), 0);
    std::filesystem::remove_all(runtime());
    VolumeTest::TearDown();
  }

  std::string runtime() { return environment()["EVFS_RUNTIME_DIR"]; }

  // kMember is in kGroup too.
  Command As(uid_t user, const Arguments& arguments) const {
    Command command = EvfsCommand({});
    const std::string id = std::to_string(user);
    command.arguments = {"setpriv",
                         "--reuid",
                         id,
                         "--regid",
                         id,
                         user == kMember ? "--groups=" + std::to_string(kGroup) : "--clear-groups",
                         "--pdeathsig=KILL"};
    command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
    return command;
  }

  Outcome PreloadedAs(uid_t user, const std::string& script) const {
    return Execute(As(user, {"env", "LD_PRELOAD=" + Path("libevfs.so"), "sh", "-ec", script}));
  }

  std::string SocketPath() {
    for (const auto& entry : std::filesystem::directory_iterator(runtime())) {
      if (entry.is_socket()) return entry.path();
    }
    return "";
  }
};

}  // namespace evfs::test
