#!/bin/bash
# Compiles programs and libraries in place, and runs them.
set -euo pipefail

# With _FORTIFY_SOURCE, a program calls other names than open and read.
cat >fortified.c <<'END'
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char** argv) {
  char text[64] = "";
  const int flags = atoi(argv[2]), bytes = atoi(argv[3]);
  if (read(open(argv[1], flags), text, bytes) != bytes) return 1;
  if (pread(openat(AT_FDCWD, argv[1], flags), text + bytes, bytes, 1) != bytes) return 2;
  return puts(text) < 0;
}
END
gcc -O2 -D_FORTIFY_SOURCE=2 fortified.c -o fortified
nm -D fortified | grep -o '__open.*_2\|__read_chk' | sort
./fortified fortified.c 0 8

# A plugin, which needs a library that lies beside it.
mkdir bin lib
echo 'int Base(void) { return 40; }' | gcc -shared -fPIC -x c - -o lib/libbase.so
# shellcheck disable=SC2016
echo 'int Base(void); int Answer(void) { return Base() + 2; }' |
  gcc -shared -fPIC -x c - -Llib -lbase -Wl,-rpath,'$ORIGIN' -o lib/libanswer.so
cat >opens.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == NULL) return puts(dlerror());
  printf("%d\n", ((int (*)(void))dlsym(plugin, "Answer"))());
  return dlclose(plugin);
}
END
gcc opens.c -o bin/opens
bin/opens lib/libanswer.so

echo 'int main(void) { return 7; }' | gcc -static -x c - -o bin/static
bin/static || echo "status $?"
