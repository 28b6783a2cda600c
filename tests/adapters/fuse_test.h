// The fixture of the tests that use `evfs mount`. Commands find its folder in $FUSE.
#pragma once

#include <fcntl.h>

#include <filesystem>
#include <optional>

#include "tests/adapters/adapter_test.h"

namespace evfs::test {

class FuseTest : public AdapterTest {
 protected:
  void SetUp() override {
    if (!UniqueFd(open("/dev/fuse", O_RDWR)).valid()) GTEST_SKIP() << "cannot open /dev/fuse";
    AdapterTest::SetUp();
    std::filesystem::create_directory(folder_);
    environment()["FUSE"] = folder_;
  }
  void TearDown() override {
    if (server_) Unmount();
    if (mounted()) Execute({{"fusermount3", "-uz", folder_}});
    AdapterTest::TearDown();
  }

  void Mount(Arguments flags = {}) {
    flags.insert(flags.begin(), {"mount", image(), folder_, "--foreground"});
    server_.emplace(EvfsCommand(flags));
    if (!server_->WaitForOutput("mounted on")) throw std::runtime_error(server_->Wait().err);
  }
  void Unmount() {
    EXPECT_TRUE(Succeeds(Execute({{"fusermount3", "-u", folder_}})));
    EXPECT_TRUE(Succeeds(server_->Wait()));
    server_.reset();
  }
  bool mounted() const { return ReadFile("/proc/mounts").find(folder_ + " fuse.evfs") != SIZE_MAX; }

  UniqueFd OpenMounted(const std::string& name, int flags = O_RDWR | O_CREAT) const {
    return UniqueFd(open((folder_ + "/" + name).c_str(), flags | O_CLOEXEC, 0644));
  }

  const std::string folder_ = Path("fuse");
  std::optional<Process> server_;
};

}  // namespace evfs::test
