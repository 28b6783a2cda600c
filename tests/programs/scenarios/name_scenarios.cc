// Names, paths and directories.
#include <dirent.h>
#include <ftw.h>
#include <glob.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <map>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

string RealPath(const string& path) {
  char resolved[PATH_MAX];
  CHECK(realpath(path.c_str(), resolved) != nullptr);
  return resolved;
}

void SymlinksCrossTheEdge() {
  const string here = WorkingDirectory();
  Put("inner", "in");
  Put(Elsewhere() + "/outer", "out");
  CHECK(symlink(Elsewhere().c_str(), "out") == 0);
  CHECK(symlink(here.c_str(), (Elsewhere() + "/in").c_str()) == 0);
  CHECK(Get("out/outer") == "out");
  CHECK(Get(Elsewhere() + "/in/inner") == "in");
  CHECK(Get("out/in/out/in/inner") == "in");
  CHECK(StatOf(Elsewhere() + "/in/inner").st_size == 2);
  CHECK(StatOf(Elsewhere() + "/in/out/outer").st_size == 3);
  struct stat info = {};
  CHECK_FAILS(stat((Elsewhere() + "/in/inner/below").c_str(), &info), ENOTDIR);
  CHECK_FAILS(stat((Elsewhere() + "/missing").c_str(), &info), ENOENT);
  CHECK(RealPath("out/in/inner") == here + "/inner");

  Put("out/made", "1");
  CHECK(Get(Elsewhere() + "/made") == "1");
  CHECK(symlink((here + "/new").c_str(), (Elsewhere() + "/dangling").c_str()) == 0);
  Put(Elsewhere() + "/dangling", "2");
  CHECK(Get("new") == "2");
  CHECK(rename((Elsewhere() + "/in/new").c_str(), "renamed") == 0);
  CHECK(rename("out/made", "out/moved") == 0);
  CHECK(chdir("out") == 0 && WorkingDirectory() == Elsewhere());
  CHECK(chdir("in") == 0 && WorkingDirectory() == here);
}

void DotDotLeadsOut() {
  const string here = WorkingDirectory();
  Put("file", "here");
  string up;
  for (const char c : here) up += c == '/' ? "../" : "";
  CHECK(StatOf(up).st_ino == StatOf("/").st_ino);
  CHECK(Get(up + here + "/file") == "here");
  CHECK(Get("/usr/.././/" + here + "/file") == "here");
  const int root = open("/", O_PATH);
  CHECK(faccessat(root, (here.substr(1) + "/file").c_str(), R_OK, 0) == 0);

  // One step at a time, up and down again.
  while (WorkingDirectory() != "/") CHECK(chdir("..") == 0);
  for (size_t at = 1; at < here.size();) {
    const size_t end = std::min(here.find('/', at), here.size());
    const int next = open(here.substr(at, end - at).c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    CHECK(next >= 0 && fchdir(next) == 0);
    at = end + 1;
  }
  CHECK(Get("file") == "here");
}

void NothingMovesAcrossTheEdge() {
  const string outer = Elsewhere() + "/outer";
  Put("inner", "in");
  Put(outer, "out");
  CHECK_FAILS(rename("inner", outer.c_str()), EXDEV);
  CHECK_FAILS(rename(outer.c_str(), "inner"), EXDEV);
  CHECK_FAILS(link("inner", (outer + "2").c_str()), EXDEV);
  CHECK_FAILS(link(outer.c_str(), "new"), EXDEV);
  CHECK(Get("inner") == "in" && Get(outer) == "out");
  CHECK(StatOf("inner").st_dev != StatOf(outer).st_dev);
}

void OutsidePathsKeepTheirErrors() {
  const string too_long = Elsewhere() + "/" + string(NAME_MAX + 1, 'n');
  CHECK(chdir(Elsewhere().c_str()) == 0);
  CHECK_FAILS(rename(too_long.c_str(), ""), ENOENT);
  CHECK_FAILS(open("missing/file", O_CREAT | O_WRONLY, 0644), ENOENT);
  CHECK_FAILS(open("", O_RDONLY), ENOENT);
  CHECK_FAILS(syscall(SYS_open, 8, O_RDONLY), EFAULT);
}

void WorkingDirectoryMovesAndGoes() {
  const string here = WorkingDirectory();
  CHECK(mkdir("a", 0755) == 0 && mkdir("a/b", 0755) == 0 && chdir("a/b") == 0);
  CHECK(rename((here + "/a").c_str(), (here + "/c").c_str()) == 0);
  CHECK(WorkingDirectory() == here + "/c/b");
  CHECK(LinkTarget("/proc/self/cwd") == here + "/c/b");
  char small[4];
  CHECK(getcwd(small, sizeof(small)) == nullptr && errno == ERANGE);

  CHECK(rmdir("../b") == 0);
  char path[PATH_MAX];
  CHECK(getcwd(path, sizeof(path)) == nullptr && errno == ENOENT);
  CHECK(StatOf(".").st_nlink == 0);
  CHECK_FAILS(open("new", O_CREAT | O_WRONLY, 0644), ENOENT);
  CHECK_FAILS(mkdir("new", 0755), ENOENT);
  CHECK(chdir("..") == 0 && WorkingDirectory() == here + "/c");
}

void UnlinkedFilesLiveOn() {
  const int fd = Create("file", "old");
  CHECK(unlink("file") == 0);
  Put("file", "new");
  CHECK(StatOf(fd).st_nlink == 0 && StatOf(fd).st_ino != StatOf("file").st_ino);
  CHECK(pwrite(fd, "er", 2, 3 << 20) == 2 && fsync(fd) == 0);
  CHECK(InChild([&] { CHECK(ReadAt(fd, 3, 0) == "old" && close(fd) == 0); }) == 0);
  const string link = "/proc/self/fd/" + std::to_string(fd);
  CHECK(LinkTarget(link).ends_with(" (deleted)"));
  const int again = open(link.c_str(), O_RDONLY);
  CHECK(close(fd) == 0 && ReadAt(again, 9, 3 << 20) == "er");
  CHECK_FAILS(linkat(AT_FDCWD, ("/proc/self/fd/" + std::to_string(again)).c_str(), AT_FDCWD, "back",
                     AT_SYMLINK_FOLLOW),
              ENOENT);
}

void TemporaryFilesGetNames() {
  const int fd = open(".", O_TMPFILE | O_RDWR, 0600);
  Write(fd, "content");
  const string link = "/proc/self/fd/" + std::to_string(fd);
  CHECK(linkat(AT_FDCWD, link.c_str(), AT_FDCWD, "named", AT_SYMLINK_FOLLOW) == 0);
  CHECK(Get("named") == "content" && LinkTarget(link).starts_with(WorkingDirectory()));

  char file[] = "file-XXXXXX";
  char folder[] = "folder-XXXXXX";
  CHECK(mkstemp(file) >= 0 && S_ISREG(StatOf(file).st_mode));
  CHECK(mkdtemp(folder) != nullptr && S_ISDIR(StatOf(folder).st_mode));
}

// A name that stays throughout is listed exactly once.
void ListingIsStableWhileNamesChange() {
  constexpr int kFiles = 3000;
  const auto name = [](const char* kind, int i) { return kind + std::to_string(i); };
  for (int i = 0; i < kFiles; ++i) {
    Put(name("stays-", i), "");
    Put(name("goes-", i), "");
  }
  std::map<string, int> seen;
  DIR* listing = opendir(".");
  for (int step = 0; const dirent* entry = readdir(listing); ++step) {
    ++seen[entry->d_name];
    if (step >= kFiles) continue;
    CHECK(unlink(name("goes-", step * 7 % kFiles).c_str()) == 0);
    Put(name("comes-", step), "");
  }
  for (int i = 0; i < kFiles; ++i) CHECK(seen[name("stays-", i)] == 1);
  for (const auto& [any, times] : seen) CHECK(times == 1);
}

void ListingIsStableWhileOthersWork() {
  constexpr int kFiles = 200;
  for (int i = 0; i < kFiles; ++i) Put("stays-" + std::to_string(i), "");
  const pid_t other = Fork([] {
    for (int i = 0; i < 5000; ++i) {
      const string name = string(1 + i % 200, 'n');
      Put(name, "");
      CHECK(rename(name.c_str(), "last") == 0);
    }
    Put("done", "");
  });
  while (access("done", F_OK) != 0) {
    DIR* listing = opendir(".");
    int stayed = 0;
    while (const dirent* entry = readdir(listing)) {
      const string name = entry->d_name;
      stayed += name.starts_with("stays-");
      CHECK(name[0] != 'n' || (name == string(name.size(), 'n') && entry->d_type == DT_REG));
    }
    CHECK(stayed == kFiles && closedir(listing) == 0);
  }
  CHECK(Wait(other) == 0);
}

void ListingCanBeResumed() {
  for (int i = 0; i < 2000; ++i) Put("file-" + std::to_string(i), "");
  CHECK(mkdir("folder", 0755) == 0 && symlink("folder", "link") == 0);
  DIR* listing = opendir(".");
  std::map<long, string> at;
  for (long place = telldir(listing); const dirent* entry = readdir(listing);
       place = telldir(listing)) {
    at[place] = entry->d_name;
    const struct stat info = StatOf(entry->d_name);
    CHECK(entry->d_type == IFTODT(info.st_mode) && entry->d_ino == info.st_ino);
  }
  CHECK(at.size() == 2004);
  int step = 0;
  for (const auto& [place, name] : at) {
    if (++step % 97 != 0) continue;
    seekdir(listing, place);
    CHECK(readdir(listing)->d_name == name);
  }
  Put("late", "");
  rewinddir(listing);
  size_t count = 0;
  while (readdir(listing) != nullptr) ++count;
  CHECK(count == 2005);
  char tiny[8];
  rewinddir(listing);
  CHECK_FAILS(getdents64(dirfd(listing), tiny, sizeof(tiny)), EINVAL);
}

// These reach the kernel from inside libc, past any wrapper of a symbol.
void LibcFindsItsOwnWay() {
  CHECK(mkdir("tree", 0755) == 0);
  Put("tree/a.txt", "1\n");
  CHECK(freopen("tree/b.txt", "w", stdout) != nullptr);
  CHECK(std::printf("two\n") == 4 && std::fflush(stdout) == 0 && Get("tree/b.txt") == "two\n");
  glob_t found = {};
  CHECK(glob("*/*.txt", 0, nullptr, &found) == 0 && found.gl_pathc == 2);
  dirent** entries = nullptr;
  CHECK(scandir("tree", &entries, nullptr, alphasort) == 4);
  CHECK(pathconf(".", _PC_NAME_MAX) == NAME_MAX);
  const auto drop = [](const char* path, const struct stat*, int, FTW*) { return remove(path); };
  CHECK(nftw("tree", drop, 4, FTW_DEPTH | FTW_PHYS) == 0);
  CHECK_FAILS(access("tree", F_OK), ENOENT);
}

void NamesAreAnyBytes() {
  string all;
  for (int byte = 1; byte < 256; ++byte) all += static_cast<char>(byte == '/' ? '_' : byte);
  Put(all, "odd");
  CHECK(symlink(all.c_str(), "link") == 0 && LinkTarget("link") == all && Get("link") == "odd");
  CHECK(unlink("link") == 0);
  dirent** entries = nullptr;
  CHECK(scandir(".", &entries, nullptr, alphasort) == 3 && entries[0]->d_name == all);
}

void LengthsHaveLimits() {
  const string longest(NAME_MAX, 'n');
  CHECK_FAILS(mkdir((longest + "n").c_str(), 0755), ENAMETOOLONG);
  CHECK_FAILS(access((longest + "n/below").c_str(), F_OK), ENAMETOOLONG);
  Put("f", "x");
  string path;
  while (path.size() < PATH_MAX - 2) path += "./";
  CHECK(Get(path + "f") == "x");
  CHECK_FAILS(access((path + "/f").c_str(), F_OK), ENAMETOOLONG);
  CHECK(symlink((path + "f").c_str(), "long") == 0 && Get("long") == "x");
  CHECK_FAILS(symlink((path + "/f").c_str(), "longer"), ENAMETOOLONG);
  CHECK_FAILS(symlink("", "empty"), ENOENT);

  // A tree can be deeper than any path.
  const string top = WorkingDirectory();
  for (int depth = 0; depth < 20; ++depth) {
    CHECK(mkdir(longest.c_str(), 0755) == 0 && chdir(longest.c_str()) == 0);
  }
  Put("bottom", "deep");
  CHECK(Get("bottom") == "deep");
  const char* deep = getcwd(nullptr, 0);
  CHECK(deep != nullptr && string(deep).starts_with(top + "/" + longest));
  CHECK(strlen(deep) == top.size() + 20 * (NAME_MAX + 1));
}

void SymlinkChainsEnd() {
  Put("0", "end");
  for (int i = 1; i <= 41; ++i) {
    CHECK(symlink(std::to_string(i - 1).c_str(), std::to_string(i).c_str()) == 0);
  }
  CHECK(Get("40") == "end");
  CHECK_FAILS(open("41", O_RDONLY), ELOOP);
  CHECK_FAILS(open("1", O_RDONLY | O_NOFOLLOW), ELOOP);
  CHECK(symlink((Elsewhere() + "/pong").c_str(), "ping") == 0);
  CHECK(symlink((WorkingDirectory() + "/ping").c_str(), (Elsewhere() + "/pong").c_str()) == 0);
  CHECK_FAILS(open("ping", O_RDONLY), ELOOP);
  CHECK_FAILS(open((Elsewhere() + "/pong").c_str(), O_CREAT | O_WRONLY, 0644), ELOOP);
}

void BadArgumentsAreRefused() {
  const int fd = Create("file", "x");
  struct stat info = {};
  CHECK_FAILS(fstatat(AT_FDCWD, "file", &info, 1), EINVAL);
  CHECK_FAILS(unlinkat(AT_FDCWD, "file", 1), EINVAL);
  CHECK_FAILS(linkat(AT_FDCWD, "file", AT_FDCWD, "new", 1), EINVAL);
  CHECK_FAILS(renameat2(AT_FDCWD, "file", AT_FDCWD, "new", 64), EINVAL);
  CHECK_FAILS(access("file", 8), EINVAL);
  CHECK_FAILS(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
  CHECK_FAILS(openat(fd, "below", O_RDONLY), ENOTDIR);
  CHECK_FAILS(openat(999, "file", O_RDONLY), EBADF);
  CHECK_FAILS(lseek(fd, 0, 99), EINVAL);
  CHECK_FAILS(syscall(SYS_stat, "file", nullptr), EFAULT);
  CHECK_FAILS(syscall(SYS_stat, nullptr, &info), EFAULT);
  CHECK_FAILS(syscall(SYS_read, fd, nullptr, 1), EFAULT);
  CHECK_FAILS(syscall(SYS_rename, "file", nullptr), EFAULT);
}

void FifosAndSocketsConnect() {
  CHECK(mkfifo("fifo", 0600) == 0 && S_ISFIFO(StatOf("fifo").st_mode));
  const pid_t writer = Fork([] { Write(open("fifo", O_WRONLY), "through"); });
  CHECK(Read(open("fifo", O_RDONLY), 99) == "through" && Wait(writer) == 0);

  const sockaddr_un name = {.sun_family = AF_UNIX, .sun_path = "socket"};
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  const int server = socket(AF_UNIX, SOCK_STREAM, 0);
  const int client = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(bind(server, address, sizeof(name)) == 0 && S_ISSOCK(StatOf("socket").st_mode));
  CHECK_FAILS(bind(client, address, sizeof(name)), EADDRINUSE);
  CHECK(listen(server, 1) == 0 && connect(client, address, sizeof(name)) == 0);
  Write(client, "hello");
  CHECK(Read(accept(server, nullptr, nullptr), 99) == "hello");
}

}  // namespace

Scenarios NameScenarios() {
  return {SCENARIO(SymlinksCrossTheEdge),
          SCENARIO(DotDotLeadsOut),
          SCENARIO(NothingMovesAcrossTheEdge),
          SCENARIO(OutsidePathsKeepTheirErrors),
          SCENARIO(WorkingDirectoryMovesAndGoes),
          SCENARIO(UnlinkedFilesLiveOn),
          SCENARIO(TemporaryFilesGetNames),
          SCENARIO(ListingIsStableWhileNamesChange),
          SCENARIO(ListingIsStableWhileOthersWork),
          SCENARIO(ListingCanBeResumed),
          SCENARIO(LibcFindsItsOwnWay),
          SCENARIO(NamesAreAnyBytes),
          SCENARIO(LengthsHaveLimits),
          SCENARIO(SymlinkChainsEnd),
          SCENARIO(BadArgumentsAreRefused),
          SCENARIO(FifosAndSocketsConnect)};
}

}  // namespace evfs::scenario
