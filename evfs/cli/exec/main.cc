// evfs-exec is the smallest program that has the library. `evfs run` starts its command through it,
// so that the exec is intercepted. For a static program, the library starts that in its place, and
// main() never runs.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

int main(int count, char** arguments) {
  if (count < 3 || std::strcmp(arguments[1], "--") != 0) {
    std::fputs("evfs: evfs-exec is a part of libevfs.so; use 'evfs run'\n", stderr);
    return 2;
  }
  execvp(arguments[2], arguments + 2);
  const int error = errno;
  std::fputs("evfs: cannot run \"", stderr);
  for (const char* at = arguments[2]; *at != '\0'; ++at) {
    const auto byte = static_cast<unsigned char>(*at);
    std::fprintf(stderr, byte < ' ' || byte == 0x7f ? "\\x%02x" : "%c", byte);
  }
  std::fprintf(stderr, "\": %s; check the command's name and PATH\n", std::strerror(error));
  return error == ENOENT ? 127 : 126;
}
