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
LD_LIBRARY_PATH=$PWD/lib bin/opens libanswer.so

# The loader needs these before the program starts. It finds them in each of the usual ways.
cat >linked.c <<'END'
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int Answer(void);
int main(void) {
  printf("%d, %s, next descriptor %d\n", Answer(), getenv("LD_LIBRARY_PATH") ?: "no path", dup(0));
}
END
gcc -c linked.c
link() { gcc linked.o -Llib -lanswer "$@"; }
link -o bin/bare
link -o bin/absolute -Wl,-rpath,"$PWD/lib"
# shellcheck disable=SC2016
link -o bin/relative -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib'
bin/absolute
env -i bin/relative
(cd lib && LD_LIBRARY_PATH=/nowhere:. ../bin/bare)
bin/bare 2>&1 || echo "status $?"
outside=$(mktemp)
install bin/bare "$outside"
(top=$PWD && cd / && LD_LIBRARY_PATH=$top/lib "$outside" | cut -d , -f 1)
rm "$outside"
echo 'int Base(void) { return 50; }' | gcc -shared -fPIC -x c - -o lib/libbase.so
bin/relative
head -c 600 bin/relative >bin/cut
chmod +x bin/cut
(bin/cut || echo "a damaged program fails") 2>/dev/null

echo 'int main(void) { return 7; }' | gcc -static -x c - -o bin/static
bin/static || echo "status $?"
