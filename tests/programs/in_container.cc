// Runs a program under a filter that refuses userfaultfd and io_uring, as Docker's does.
//
//   in_container PROGRAM ARGUMENT...
#include <unistd.h>

#include "tests/programs/call_filter.h"
#include "tests/programs/require.h"

int main(int argc, char** argv) {
  using evfs::test::Require;
  Require(argc >= 2, "usage: in_container PROGRAM ARGUMENT...");
  Require(evfs::test::EnterContainerFilter(), "seccomp");
  execvp(argv[1], argv + 1);
  Require(false, "exec");
}
