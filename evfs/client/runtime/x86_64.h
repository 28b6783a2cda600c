// The client's one piece of processor-specific code. The rest is in evfs/posix/intercept/x86_64_*.
#pragma once

#include <sys/syscall.h>

#include <cstdint>

#if !defined(__x86_64__)
#error "EvFS runs on x86-64 only"
#endif

namespace evfs {

// Enters the kernel without libc, so it is not intercepted, is no cancellation point and leaves
// errno alone. Returns what the kernel does: a value, or a negated errno.
inline long EnterKernel(long number, long a0 = 0, long a1 = 0, long a2 = 0, long a3 = 0,
                        long a4 = 0, long a5 = 0) {
  register long r10 asm("r10") = a3;
  register long r8 asm("r8") = a4;
  register long r9 asm("r9") = a5;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a0), "S"(a1), "d"(a2), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

// The word at the base of GS, which is its own address.
inline uintptr_t ForeignThreadPointer() {
  uintptr_t pointer = 0;
  asm volatile("mov %%gs:0, %0" : "=r"(pointer));
  return pointer;
}

// Calls `function` on the stack that ends at `stack_end`, which is aligned to 16 bytes.
[[gnu::naked]] inline long CallOnStack(void* /*argument*/, long (* /*function*/)(void*),
                                       void* /*stack_end*/) {
  asm("push %rbp; mov %rsp, %rbp; mov %rdx, %rsp; call *%rsi; leave; ret");
}

// clone(), also without libc. The child runs `function` on the stack that ends at `stack_end`,
// which is aligned to 16 bytes, and exits. The last two are for the flags that take them.
inline long CloneAndRun(long flags, void* stack_end, void (*function)(void*), void* argument,
                        void* thread_pointer = nullptr, void* thread_id = nullptr) {
  long result = SYS_clone;
  register void* r8 asm("r8") = thread_pointer;
  register void* r10 asm("r10") = thread_id;
  register auto* r12 asm("r12") = function;
  register void* r13 asm("r13") = argument;
  asm volatile(
      "syscall; test %%eax, %%eax; jnz 1f;"
      "mov %%r13, %%rdi; call *%%r12;"
      "xor %%edi, %%edi; mov %[exit], %%eax; syscall; 1:"
      : "+a"(result)
      : "D"(flags), "S"(stack_end), "d"(thread_id), "r"(r8), "r"(r10), "r"(r12),
        "r"(r13), [exit] "i"(SYS_exit)
      : "rcx", "r11", "memory", "cc");
  return result;
}

}  // namespace evfs
