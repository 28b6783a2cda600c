// Has much code, with system calls at its ends and across a huge page's edge. It writes a letter
// with each, and prints its /proc/self/smaps.
#include <err.h>
#include <fcntl.h>
#include <stdio.h>

typedef long Write(long fd, const char* bytes, long count);
extern Write WriteAtStart, WriteAtEdge, WriteAtEnd;

__asm__(
    ".text\n"
    ".macro write_function name\n"
    "\\name: .cfi_startproc\n mov $1, %eax\n syscall\n ret\n .cfi_endproc\n"
    ".endm\n"
    "write_function WriteAtStart\n"
    ".fill 16 << 20, 1, 0xcc\n .p2align 21, 0xcc\n .fill (2 << 20) - 2, 1, 0xcc\n"
    "write_function WriteAtEdge\n"
    ".fill 16 << 20, 1, 0xcc\n"
    "write_function WriteAtEnd\n");

int main(int argc, char** argv) {
  const int fd = open(argv[argc - 1], O_WRONLY | O_CREAT, 0644);
  if (WriteAtStart(fd, "a", 1) + WriteAtEdge(fd, "b", 1) + WriteAtEnd(fd, "c", 1) != 3) {
    errx(1, "a write failed");
  }
  FILE* mappings = fopen("/proc/self/smaps", "r");
  if (mappings == NULL) err(1, "smaps");
  for (int byte = getc(mappings); byte != EOF; byte = getc(mappings)) putchar(byte);
  return fclose(mappings);
}
