// The least that any preload of EvFS's kind adds to a fork: it has changed libc's code, shares two
// regions and a socket with an engine, and keeps other threads out while the child lets go.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kPageBytes = 4096, kPagesPerChange = 6 };

static pid_t (*next_fork)(void);
static atomic_flag forking;
static int engine;

// About as many of its pages as hold system calls get a store of what they have.
static int ChangeLibc(struct dl_phdr_info* object, size_t size, void* unused) {
  (void)size, (void)unused;
  if (strstr(object->dlpi_name, "/libc.so.6") == NULL) return 0;
  for (int index = 0; index < object->dlpi_phnum; ++index) {
    const Elf64_Phdr* part = &object->dlpi_phdr[index];
    if (part->p_type != PT_LOAD || (part->p_flags & PF_X) == 0) continue;
    volatile char* code = (char*)(object->dlpi_addr + part->p_vaddr);
    if (mprotect((char*)code, part->p_memsz, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) abort();
    for (size_t at = 0; at < part->p_memsz; at += kPagesPerChange * kPageBytes) code[at] = code[at];
  }
  return 1;
}

__attribute__((constructor)) static void Start(void) {
  *(void**)&next_fork = dlsym(RTLD_NEXT, "fork");
  engine = dup(STDERR_FILENO);
  for (int region = 0; region < 2; ++region) {
    if (mmap(NULL, kPageBytes, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) abort();
  }
  if (dl_iterate_phdr(ChangeLibc, NULL) == 0) abort();
}

pid_t fork(void) {
  while (atomic_flag_test_and_set(&forking)) {
  }
  const pid_t child = next_fork();
  if (child == 0) close(engine);
  atomic_flag_clear(&forking);
  return child;
}
