// Descriptors through fork, vfork, posix_spawn and exec, and programs that are rough with them.
#include <dirent.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

char* no_variables[] = {nullptr};

int Spawn(const string& script, const posix_spawn_file_actions_t* actions, char** variables) {
  const char* arguments[] = {"bash", "-ec", script.c_str(), nullptr};
  pid_t child = 0;
  CHECK(posix_spawn(&child, "/bin/bash", actions, nullptr, const_cast<char**>(arguments),
                    variables) == 0);
  return Wait(child);
}

string Output(const char* script) {
  FILE* stream = popen(script, "r");
  CHECK(stream != nullptr);
  string text;
  for (int c = 0; (c = fgetc(stream)) != EOF;) text += static_cast<char>(c);
  CHECK(pclose(stream) == 0);
  return text;
}

void ChildrenShareOffsetAndFlags() {
  const int fd = Create("file");
  CHECK(dup2(fd, 9) == 9);
  Write(fd, "1");
  CHECK(InChild([&] { Write(fd, "2"); }) == 0);
  CHECK(Spawn("printf 3 >&9", nullptr, environ) == 0);
  CHECK(Spawn("/usr/bin/printf 4 >&9; /usr/bin/printf 5 >&9", nullptr, no_variables) == 0);
  CHECK(system("printf 6 >&9") == 0);
  Write(fd, "7");
  CHECK(Get("file") == "1234567");
  CHECK(InChild([&] { CHECK(fcntl(fd, F_SETFL, O_APPEND) == 0); }) == 0);
  CHECK((fcntl(9, F_GETFL) & O_APPEND) != 0);
}

void AClearedEnvironmentStaysClear() {
  const int fd = Create("out");
  CHECK(InChild([&] {
          CHECK(dup2(fd, 1) == 1);
          char variable[] = "ONLY=this";
          char* variables[] = {variable, nullptr};
          execle("/usr/bin/env", "env", nullptr, variables);
        }) == 0);
  CHECK(Get("out") == "ONLY=this\n");
}

void AClearedEnvironmentStillFindsThePaths() {
  const std::string folder = WorkingDirectory() + "/made/below";
  CHECK(InChild([&] {
          CHECK(chdir("/") == 0);
          char* variables[] = {nullptr};
          execle("/bin/sh", "sh", "-c", "/bin/mkdir -p \"$0\"", folder.c_str(), nullptr, variables);
        }) == 0);
  CHECK(S_ISDIR(StatOf(folder).st_mode));
}

void CloseOnExecCloses() {
  const int fd = Create("file", "x");
  CHECK(dup3(fd, 7, O_CLOEXEC) == 7 && dup2(fd, 8) == 8 && dup2(fd, 9) == 9);
  CHECK(fcntl(9, F_SETFD, FD_CLOEXEC) == 0);
  const char* script = "for n in 7 8 9; do if [ -f /dev/fd/$n ]; then printf $n; fi; done";
  CHECK(Output(script) == "8");
  CHECK(close_range(8, 8, CLOSE_RANGE_CLOEXEC) == 0 && fcntl(7, F_SETFD, 0) == 0);
  CHECK(Output(script) == "7");
}

void SpawnActsOnlyOnTheChild() {
  CHECK(mkdir("folder", 0755) == 0);
  Put("folder/in", "input");
  const int kept = Create("kept");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, "folder");
  posix_spawn_file_actions_addopen(&actions, 0, "in", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, "out", O_WRONLY | O_CREAT, 0644);
  posix_spawn_file_actions_adddup2(&actions, 1, kept);
  posix_spawn_file_actions_addclosefrom_np(&actions, kept + 1);
  CHECK(Spawn("cat; ls >> /dev/stdout", &actions, environ) == 0);
  CHECK(Get("folder/out") == "inputin\nout\n");
  Write(kept, "parent's");
  CHECK(Get("kept") == "parent's");

  posix_spawn_file_actions_addopen(&actions, 3, "missing", O_RDONLY, 0);
  pid_t child = 0;
  CHECK(posix_spawn(&child, "/bin/true", &actions, nullptr, no_variables, environ) == ENOENT);
}

void AVforkChildLeavesItsParentAlone() {
  const string here = WorkingDirectory();
  static const int first = Create("first");
  static const int second = Create("second");
  for (static int round = 0; round < 2; ++round) {
    const pid_t child = vfork();
    if (child == 0) {
      umask(077);
      const bool done = dup2(first, second) == second && write(second, "c", 1) == 1 &&
                        close(first) == 0 && open("/dev/null", O_RDONLY) == first &&
                        open("third", O_CREAT | O_WRONLY, 0644) >= 0 && chdir("/") == 0;
      if (done && round == 1) execl("/bin/true", "true", nullptr);
      _exit(done && round == 0 ? 0 : 1);
    }
    CHECK(Wait(child) == 0);
    Write(first, "1");
    Write(second, "2");
  }
  CHECK(Get("first") == "c1c1" && Get("second") == "22" && WorkingDirectory() == here);
  CHECK_FAILS(write(second + 1, "x", 1), EBADF);
  Put("fourth", "");
  CHECK((StatOf("fourth").st_mode & ALLPERMS) == 0644);
}

void AFailedExecChangesNothing() {
  const int fd = Create("file", "", O_RDWR | O_CLOEXEC);
  Put("plain", "no program");
  Put("orphan", "#!/no/such/interpreter\n");
  CHECK_FAILS(execl("./plain", "plain", nullptr), EACCES);
  CHECK(chmod("plain", 0755) == 0 && chmod("orphan", 0755) == 0);
  CHECK_FAILS(execl("./plain", "plain", nullptr), ENOEXEC);
  CHECK_FAILS(execl("./orphan", "orphan", nullptr), ENOENT);
  CHECK_FAILS(execl("./missing", "missing", nullptr), ENOENT);
  CHECK_FAILS(execl(".", ".", nullptr), EACCES);
  Write(fd, "still open");
  CHECK(dup(0) == fd + 1);
}

void ProgramsAndScriptsRun() {
  const string here = WorkingDirectory();
  Put("shell", Get("/bin/bash"));
  Put("script", "#!" + here + "/shell -e\necho \"$0 $1\"\n");
  CHECK(chmod("shell", 0755) == 0 && chmod("script", 0755) == 0);
  CHECK(Output("./script word") == "./script word\n");
  CHECK(Output("./shell -c 'cat /proc/$$/comm; true'") == "shell\n");
  CHECK(Output("cp /bin/readlink . && ./readlink /proc/self/exe") == here + "/readlink\n");
  CHECK(InChild([] {
          const char* arguments[] = {"shell", "-c", "exit 4", nullptr};
          fexecve(open("shell", O_RDONLY), const_cast<char**>(arguments), environ);
        }) == 4);
}

void ExpectAllWorks() {
  Put("after", "fine");
  CHECK(Output("cat after") == "fine");
  CHECK(InChild([] { CHECK(Get("after") == "fine"); }) == 0);
  CHECK(fsync(Create("synced", "x")) == 0);
}

void ClosingEverythingBreaksNothing() {
  const std::function<void()> ways[] = {[] { closefrom(3); },
                                        [] {
                                          for (int fd = 3; fd < 2048; ++fd) close(fd);
                                        },
                                        [] {
                                          DIR* listing = opendir("/proc/self/fd");
                                          while (const dirent* entry = readdir(listing)) {
                                            const int fd = atoi(entry->d_name);
                                            if (fd > 2 && fd != dirfd(listing)) close(fd);
                                          }
                                          closedir(listing);
                                        }};
  for (const auto& close_all : ways) {
    const int fd = Create("before", "x");
    close_all();
    CHECK_FAILS(write(fd, "x", 1), EBADF);
    CHECK(Create("lowest") == 3);
    ExpectAllWorks();
  }
}

void AnyNumberCanBeTaken() {
  const int fd = Create("file");
  for (int number = 200; number < 800; ++number) {
    CHECK(dup2(fd, number) == number);
    Write(number, "x");
  }
  CHECK(StatOf("file").st_size == 600);
  ExpectAllWorks();
  CHECK(Spawn("exec 255>high; echo a >&255; echo b >&480; cat high >&700", nullptr, environ) == 0);
  CHECK(Get("file").ends_with("xb\na\n"));
}

void DescriptorsRunOutCleanly() {
  const rlimit limit = {64, 64};
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  Put("file", "kept");
  int last = -1;
  for (int fd = 0; (fd = open("file", O_RDONLY)) >= 0;) last = fd;
  CHECK(errno == EMFILE && last > 50);
  CHECK_FAILS(open("file", O_WRONLY | O_TRUNC), EMFILE);
  CHECK_FAILS(open("new", O_WRONLY | O_CREAT, 0644), EMFILE);
  CHECK(close(last) == 0 && Get("file") == "kept");
  closefrom(last - 4);
  CHECK(InChild([&] { CHECK(ReadAt(last - 5, 9, 0) == "kept"); }) == 0);
  CHECK_FAILS(access("new", F_OK), ENOENT);
}

void NoStrangeChildAppears() {
  Put("file", "x");
  CHECK_FAILS(waitpid(-1, nullptr, WNOHANG | __WALL), ECHILD);
}

void ADaemonKeepsItsFiles() {
  const int fd = Create("file");
  CHECK(unlink("file") == 0);
  Gate orphaned;
  Gate done;
  const string result = WorkingDirectory() + "/result";
  CHECK(InChild([&] {
          Write(fd, "held");
          CHECK(daemon(0, 0) == 0);
          orphaned.Pass();
          Put(result, ReadAt(fd, 9, 0));
          done.Open();
        }) == 0);
  CHECK(close(fd) == 0);
  CHECK(syncfs(open(".", O_RDONLY)) == 0);
  orphaned.Open();
  done.Pass();
  CHECK(Get(result) == "held");
}

}  // namespace

Scenarios ProcessScenarios() {
  return {SCENARIO(ChildrenShareOffsetAndFlags),
          SCENARIO(AClearedEnvironmentStaysClear),
          SCENARIO(AClearedEnvironmentStillFindsThePaths),
          SCENARIO(CloseOnExecCloses),
          SCENARIO(SpawnActsOnlyOnTheChild),
          SCENARIO(AVforkChildLeavesItsParentAlone),
          SCENARIO(AFailedExecChangesNothing),
          SCENARIO(ProgramsAndScriptsRun),
          SCENARIO(ClosingEverythingBreaksNothing),
          SCENARIO(AnyNumberCanBeTaken),
          SCENARIO(DescriptorsRunOutCleanly),
          SCENARIO(NoStrangeChildAppears),
          SCENARIO(ADaemonKeepsItsFiles)};
}

}  // namespace evfs::scenario
