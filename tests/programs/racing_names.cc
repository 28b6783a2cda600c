// Looks names up in FOLDER while a child makes the index of names grow, and passes one file along a
// row of names. No name that stays may be missed, and the file has one name at any moment.
//
//   racing_names FOLDER FILES
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr int kSteadyNames = 64;

std::string Name(const char* prefix, int number) { return prefix + std::to_string(number); }

void Make(const std::string& name) {
  Require(close(open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY, 0644)) == 0, name);
}

bool Exists(const std::string& name) {
  struct stat about = {};
  const bool found = stat(name.c_str(), &about) == 0;
  Require(found || errno == ENOENT, name);
  return found;
}

void Change(int files) {
  for (int number = 0; number < files; ++number) {
    Make(Name("new", number));
    Require(rename(Name("step", number).c_str(), Name("step", number + 1).c_str()) == 0, "rename");
    if (number % 4 == 0) Require(unlink(Name("new", number / 2).c_str()) == 0, "unlink");
  }
}

void Watch(int files) {
  for (int step = 0, turn = 0; step < files; ++turn) {
    Require(Exists(Name("steady", turn % kSteadyNames)), "a name that stays");
    if (Exists(Name("step", step + 1))) Require(!Exists(Name("step", step)), "one name at a time");
    while (!Exists(Name("step", step))) Require(++step <= files, "some name at all times");
  }
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  using evfs::test::Require;
  Require(argc == 3 && chdir(argv[1]) == 0, "usage: racing_names FOLDER FILES");
  for (int number = 0; number < evfs::test::kSteadyNames; ++number) {
    evfs::test::Make(evfs::test::Name("steady", number));
  }
  evfs::test::Make("step0");
  const pid_t child = fork();
  if (child == 0) {
    evfs::test::Change(atoi(argv[2]));
    return 0;
  }
  evfs::test::Watch(atoi(argv[2]));
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0, "the child");
}
