// The calls of evfs.h that wait.
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <filesystem>
#include <set>
#include <thread>

#include "tests/adapters/adapter_test.h"

namespace evfs::test {
namespace {

class ApiTest : public AdapterTest {
 protected:
  std::string Content(const std::string& path) {
    std::string text(1 << 16, '\0');
    text.resize(evfs_pread(Open(path, O_RDONLY).get(), text.data(), text.size(), 0));
    return text;
  }
  void Put(const std::string& path, const std::string& text) {
    ASSERT_EQ(evfs_pwrite(Open(path).get(), text.data(), text.size(), 0), ssize(text));
  }
  int OpenResult(const char* path, int flags) {
    evfs_file* file = nullptr;
    const int result = evfs_open(volume(), path, flags, 0644, &file);
    evfs_close(file);
    return result;
  }
  static std::string Refusal(const std::string& device, int expected, const char* setting = {}) {
    const char* settings[] = {setting, nullptr};
    evfs_volume* attached = nullptr;
    char message[512] = "";
    EXPECT_EQ(evfs_attach(device.c_str(), settings, &attached, message, sizeof(message)), expected);
    EXPECT_EQ(attached, nullptr);
    return message;
  }
};
EVFS_TEST_ONE_DRIVER(ApiTest);

TEST_P(ApiTest, SeesTheSameFilesAsThePreload) {
  ASSERT_EQ(evfs_mkdir(volume(), "/d", 0750), 0);
  Put("d/ours", "one");
  EXPECT_TRUE(
      Prints(Shell("cd $EVFS_MOUNT/d; cat ours; stat -c %a .; printf two > theirs"), "one750\n"));
  EXPECT_EQ(Content("/d/theirs"), "two");
}

TEST_P(ApiTest, ChangesNames) {
  Put("a", "A");
  Put("b", "B");
  EXPECT_EQ(evfs_rename(volume(), "a", "b", RENAME_NOREPLACE), -EEXIST);
  EXPECT_EQ(evfs_rename(volume(), "a", "b", 64), -EINVAL);
  EXPECT_EQ(evfs_rename(volume(), "a", "b", RENAME_EXCHANGE), 0);
  EXPECT_EQ(evfs_link(volume(), "a", "c"), 0);
  EXPECT_EQ(evfs_symlink(volume(), "c", "s"), 0);
  EXPECT_EQ(Content("s") + Content("b"), "BA");
  struct stat about = {};
  ASSERT_EQ(evfs_stat(volume(), "s", &about), 0);
  EXPECT_EQ(about.st_nlink, 2);
  ASSERT_EQ(evfs_lstat(volume(), "s", &about), 0);
  EXPECT_TRUE(S_ISLNK(about.st_mode));
  char target[2];
  EXPECT_EQ(evfs_readlink(volume(), "s", target, 1), -ERANGE);
  EXPECT_EQ(evfs_readlink(volume(), "a", target, 2), -EINVAL);
  ASSERT_EQ(evfs_readlink(volume(), "s", target, 2), 1);
  EXPECT_STREQ(target, "c");
  EXPECT_EQ(evfs_unlink(volume(), "c"), 0);
  EXPECT_EQ(evfs_stat(volume(), "s", &about), -ENOENT);
  EXPECT_EQ(evfs_mkdir(volume(), "d", 0755), 0);
  EXPECT_EQ(evfs_rename(volume(), "a", "d/a", 0), 0);
  EXPECT_EQ(evfs_rmdir(volume(), "d"), -ENOTEMPTY);
  EXPECT_EQ(evfs_unlink(volume(), "d"), -EISDIR);
  EXPECT_EQ(evfs_unlink(volume(), "d/a"), 0);
  EXPECT_EQ(evfs_rmdir(volume(), "d"), 0);
}

TEST_P(ApiTest, RefusesBadPathsAndFlags) {
  Put("f", "x");
  ASSERT_EQ(evfs_symlink(volume(), "/f", "absolute"), 0);
  errno = 0;
  EXPECT_EQ(OpenResult("absolute", O_RDONLY), -EXDEV);
  EXPECT_EQ(OpenResult("../f", O_RDONLY), -EXDEV);
  EXPECT_EQ(OpenResult("", O_RDONLY), -ENOENT);
  EXPECT_EQ(OpenResult("none", O_RDONLY), -ENOENT);
  EXPECT_EQ(OpenResult("f/g", O_RDONLY), -ENOTDIR);
  EXPECT_EQ(OpenResult(std::string(5000, '/').c_str(), O_RDONLY), -ENAMETOOLONG);
  EXPECT_EQ(OpenResult("f", O_RDWR | O_CREAT | O_EXCL), -EEXIST);
  EXPECT_EQ(OpenResult("f", O_PATH), -EINVAL);
  EXPECT_EQ(OpenResult("/", O_WRONLY), -EISDIR);
  const FileHandle reader = Open("f", O_RDONLY);
  char byte = 0;
  EXPECT_EQ(evfs_pwrite(reader.get(), &byte, 1, 0), -EBADF);
  EXPECT_EQ(evfs_ftruncate(reader.get(), 0), -EINVAL);
  EXPECT_EQ(evfs_pread(reader.get(), &byte, 1, UINT64_MAX), -EINVAL);
  EXPECT_EQ(errno, 0);
}

TEST_P(ApiTest, ChangesSizesAndAttributes) {
  const FileHandle file = Open("f", O_RDWR | O_CREAT | O_APPEND);
  ASSERT_EQ(evfs_pwrite(file.get(), "abc", 3, 100), 3);
  ASSERT_EQ(evfs_ftruncate(file.get(), 2), 0);
  ASSERT_EQ(evfs_pwrite(file.get(), "d", 1, 0), 1);
  EXPECT_EQ(Content("f"), "abd");
  struct statvfs before = {};
  struct statvfs after = {};
  ASSERT_EQ(evfs_statvfs(volume(), &before), 0);
  ASSERT_EQ(evfs_fallocate(file.get(), 0, 0, 64 << 20), 0);
  ASSERT_EQ(evfs_statvfs(volume(), &after), 0);
  EXPECT_GE((before.f_bavail - after.f_bavail) * after.f_frsize, 60 << 20);
  const timespec times[] = {{1, 2}, {3, 4}};
  ASSERT_EQ(evfs_fchmod(file.get(), 0604), 0);
  ASSERT_EQ(evfs_fchown(file.get(), -1, getegid()), 0);
  ASSERT_EQ(evfs_futimens(file.get(), times), 0);
  struct stat about = {};
  ASSERT_EQ(evfs_fstat(file.get(), &about), 0);
  EXPECT_EQ(about.st_size, 64 << 20);
  EXPECT_EQ(about.st_mode, S_IFREG | 0604);
  EXPECT_EQ(about.st_mtim.tv_nsec, 4);
}

TEST_P(ApiTest, ListsEachNameOnce) {
  std::multiset<std::string> made;
  for (int i = 0; i < 2000; ++i) Open(*made.insert("file " + std::to_string(i)));
  ASSERT_EQ(evfs_mkdir(volume(), made.insert("folder")->c_str(), 0755), 0);
  evfs_dir* dir = nullptr;
  EXPECT_EQ(evfs_opendir(volume(), "file 1", &dir), -ENOTDIR);
  ASSERT_EQ(evfs_opendir(volume(), "/", &dir), 0);
  std::multiset<std::string> listed;
  for (const evfs_dirent* entry = nullptr; evfs_readdir(dir, &entry) == 1;) {
    EXPECT_EQ(entry->type, *listed.insert(entry->name) == "folder" ? S_IFDIR : S_IFREG);
  }
  evfs_closedir(dir);
  EXPECT_TRUE(listed == made);
}

TEST_P(ApiTest, AWriteToAFullVolumeFailsWhole) {
  FillVolume("filler", 2 << 20);
  const std::string bytes(16 << 20, 'x');
  const FileHandle file = Open("f");
  EXPECT_EQ(evfs_pwrite(file.get(), bytes.data(), bytes.size(), 0), -ENOSPC);
  ASSERT_EQ(evfs_unlink(volume(), "filler"), 0);
  EXPECT_EQ(evfs_pwrite(file.get(), bytes.data(), bytes.size(), 0), ssize(bytes));
}

TEST_P(ApiTest, LocksBelongToTheHandle) {
  FileHandle first = Open("f");
  const FileHandle second = Open("f");
  ASSERT_EQ(evfs_lock(first.get(), F_WRLCK, 0, 10, 0), 0);
  EXPECT_EQ(evfs_lock(second.get(), F_WRLCK, 10, 0, 0), 0);
  EXPECT_EQ(evfs_lock(second.get(), F_RDLCK, 9, 1, 0), -EAGAIN);
  EXPECT_EQ(evfs_lock(second.get(), F_RDLCK, 9, 1, 1'000'000), -ETIMEDOUT);
  EXPECT_EQ(evfs_lock(second.get(), 77, 9, 1, 0), -EINVAL);
  const std::jthread closer([&] { first.reset(); });
  EXPECT_EQ(evfs_lock(second.get(), F_WRLCK, 0, 0, EVFS_FOREVER), 0);
}

TEST_P(ApiTest, AHandleIsLostWithItsEngine) {
  const FileHandle file = Open("f");
  ASSERT_EQ(evfs_pwrite(file.get(), "kept", 4, 0), 4);
  ASSERT_EQ(evfs_fdatasync(file.get()), 0);
  Put("g", "too");
  ASSERT_EQ(evfs_syncfs(volume()), 0);
  EXPECT_EQ(evfs_check(volume()), 0);
  ASSERT_TRUE(KillEngine());
  EXPECT_EQ(evfs_check(volume()), -EIO);
  EXPECT_EQ(OpenResult("f", O_RDONLY), -EIO);
  Detach();
  EXPECT_EQ(Content("f") + Content("g"), "kepttoo");
  EXPECT_EQ(evfs_pwrite(file.get(), "lost", 4, 0), -EIO);
}

TEST_P(ApiTest, AForkedChildLosesItsHandlesAndAttachesAgain) {
  FileHandle file = Open("f");
  ASSERT_EQ(evfs_lock(file.get(), F_WRLCK, 0, 0, 0), 0);
  const pid_t child = fork();
  if (child == 0) {
    const bool lost = evfs_pwrite(file.get(), "wrong", 5, 0) == -EIO;
    file.reset();
    Detach();
    Put("f", "kid");
    _exit(lost && evfs_lock(Open("f").get(), F_WRLCK, 0, 0, 0) == -EAGAIN ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(evfs_pwrite(file.get(), "s", 1, 3), 1);
  EXPECT_EQ(Content("f"), "kids");
}

TEST_P(ApiTest, HandlesShareASessionThatEndsWithTheLast) {
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = descriptors();
  std::vector<evfs_volume*> handles(100);
  for (evfs_volume*& handle : handles) ASSERT_EQ(evfs_attach("", nullptr, &handle, nullptr, 0), 0);
  FileHandle file = Open("f");
  Detach();
  for (evfs_volume* handle : handles) evfs_detach(handle);
  // Its socket and its bell.
  EXPECT_EQ(descriptors(), before + 2);
  EXPECT_EQ(evfs_pwrite(file.get(), "late", 4, 0), 4);
  file.reset();
  EXPECT_EQ(descriptors(), before);
  EXPECT_EQ(Content("f"), "late");
}

TEST_P(ApiTest, SettingsBeatTheEnvironment) {
  const char* settings[] = {"EVFS_CACHE=8M", nullptr};
  evfs_volume* attached = nullptr;
  ASSERT_EQ(chdir(Path("").c_str()), 0);
  ASSERT_EQ(evfs_attach("volume.img", settings, &attached, nullptr, 0), 0);
  EXPECT_EQ(evfs_device(attached), image());
  EXPECT_EQ(EngineNumber("cache.size_bytes"), 8 << 20);
  evfs_detach(attached);
}

TEST_P(ApiTest, AFailureToAttachNamesItsCause) {
  const auto has = [](const std::string& text, const std::string& part) {
    return testing::AssertionResult(text.find(part) != text.npos) << text;
  };
  WriteFile(Path("junk"), std::string(1 << 20, 'j'));
  EXPECT_TRUE(has(Refusal(Path("none.img"), -ENODEV), Path("none.img")));
  EXPECT_TRUE(has(Refusal(Path("junk"), -ENODEV), "not an EvFS volume"));
  EXPECT_TRUE(has(Refusal(image(), -ENODEV, "EVFS_CACHE=much"), "EVFS_CACHE"));
  EXPECT_TRUE(has(Refusal(image(), -EINVAL, "cache"), "EVFS_NAME=VALUE"));
  EXPECT_TRUE(has(Refusal("", -EINVAL, "EVFS_DEVICE="), "EVFS_DEVICE"));
  EXPECT_TRUE(has(Refusal(std::string(2000, 'x'), -EINVAL), "too long"));
  evfs_volume* attached = nullptr;
  char cut[] = "......";
  EXPECT_EQ(evfs_attach(Path("junk").c_str(), nullptr, &attached, cut, 3), -ENODEV);
  EXPECT_EQ(std::string(cut + 2, 2), std::string("\0.", 2));
}

TEST_P(ApiTest, WorksWhenLoadedLateInAProcessWithThePreload) {
  constexpr const char* kScript = R"(
import ctypes as c, os, sys
api = c.CDLL(sys.argv[1])
volume, file, path = c.c_void_p(), c.c_void_p(), os.environ["EVFS_MOUNT"] + "/f"
theirs = os.open(path, os.O_RDWR | os.O_CREAT)
assert api.evfs_attach(None, None, c.byref(volume), None, 0) == 0
assert api.evfs_open(volume, b"f", os.O_RDWR | os.O_APPEND, 0, c.byref(file)) == 0
assert api.evfs_pwrite(file, b"a", 1, 0) == 1
if os.fork() == 0:
    os.pwrite(theirs, b"b" if api.evfs_check(volume) != 0 else b"?", 1)
    os._exit(0)
os.wait()
assert api.evfs_pwrite(file, b"c", 1, 0) == 1
print(os.read(theirs, 9).decode())
)";
  const std::string library = BuildDirectory() + "/libevfs_client.so";
  EXPECT_TRUE(Prints(Preloaded({"/usr/bin/python3", "-c", kScript, library}), "abc\n"));
}

// The list is what programs built against a release depend on. It only ever grows.
TEST_P(ApiTest, ExportsWhatTheHeaderDeclaresWithAVersion) {
  const Outcome compared = Execute({{"bash", "-c", R"sh(
    diff <(grep -oP '^\w[\w *]* \Kevfs_\w+(?=\()' "$0/evfs/client/api/evfs.h" | sort) \
      <(nm -D --defined-only "$1" | awk '$2 != "A" { print $3 }' | sed 's/@@EVFS_[0-9]*$//' | sort)
    nm -D --defined-only "$1" | grep -c '@@EVFS_1$')sh",
                                     EVFS_SOURCE_DIR, BuildDirectory() + "/libevfs_client.so"}});
  EXPECT_TRUE(Prints(compared, "40\n"));
}

TEST_P(ApiTest, TheExampleBuildsAsCAndRuns) {
  const std::string source = EVFS_SOURCE_DIR;
  ASSERT_TRUE(Succeeds(
      Execute({{"gcc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I",
                source + "/evfs/client/api", source + "/examples/blocks.c", "-L", BuildDirectory(),
                "-levfs_client", "-Wl,-rpath," + BuildDirectory(), "-o", Path("blocks")}})));
  EXPECT_TRUE(Prints(Execute({{Path("blocks"), image()}, environment()}), "read 64 blocks\n"));
}

}  // namespace
}  // namespace evfs::test
