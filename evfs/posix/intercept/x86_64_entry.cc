#include "evfs/posix/intercept/x86_64_entry.h"

#include "evfs/posix/intercept/intercept.h"

#ifdef __AVX__
#error "ScreenSyscall() would destroy the upper halves of the vector registers; build without AVX"
#endif

namespace evfs {

static_assert(sizeof(Syscall) == 64 && offsetof(Syscall, result) == 56);
static_assert(kStubBytes == 64 && kMaxStubs == 768 && kExitBytes == 5);
static_assert(static_cast<int>(Verdict::kDone) == 0 && static_cast<int>(Verdict::kServe) == 3);

// The frame, from rbp: the red zone at 16, the stub's exits at 8, the flags at -8, a Syscall at
// -72.
asm(R"(
  .pushsection .bss
  .globl evfs_vector_save
  .hidden evfs_vector_save
evfs_vector_save:
  .zero 1
  .popsection

  .macro EVFS_SAVE name
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %r11
  lea -128(%rsp), %rsp
  .cfi_def_cfa_offset 128
  push %r11
  .cfi_def_cfa_offset 136
  .cfi_offset %rip, -136
  push %rbp
  .cfi_def_cfa_offset 144
  .cfi_offset %rbp, -144
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rax, %rcx
  lahf
  seto %al
  push %rax
  .irp r, rcx, r9, r8, r10, rdx, rsi, rdi, rcx
  push %\r
  .endr
  .endm

  .macro EVFS_RESTORE_AND_EXIT
  lea (%rax,%rax,4), %r11
  add 8(%rbp), %r11
  mov -72(%rbp), %rcx
  test %eax, %eax
  cmovz -16(%rbp), %rcx
  mov -8(%rbp), %eax
  add $127, %al
  sahf
  mov %rcx, %rax
  lea -64(%rbp), %rsp
  .irp r, rdi, rsi, rdx, r10, r8, r9
  pop %\r
  .endr
  leave
  .cfi_def_cfa %rsp, 136
  .cfi_restore %rbp
  lea 136(%rsp), %rsp
  .cfi_def_cfa_offset 0
  .cfi_register %rip, %r11
  jmp *%r11
  .cfi_endproc
  .endm

  # Calls a function of the Syscall with the x87, SSE, AVX and AVX-512 state saved.
  .macro EVFS_CALL_SAVING_ALL function
  sub $2752, %rsp
  and $-64, %rsp
  xor %edx, %edx
  .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
  mov %rdx, \offset(%rsp)
  .endr
  mov $0xe7, %eax
  cmpb $1, evfs_vector_save(%rip)
  jb 1f
  je 2f
  xsavec (%rsp)
  jmp 3f
1:fxsave (%rsp)
  jmp 3f
2:xsave (%rsp)
3:lea -72(%rbp), %rdi
  call \function
  mov %eax, %ecx
  xor %edx, %edx
  mov $0xe7, %eax
  cmpb $0, evfs_vector_save(%rip)
  je 4f
  xrstor (%rsp)
  jmp 5f
4:fxrstor (%rsp)
5:mov %ecx, %eax
  .endm

  .pushsection .text
  EVFS_SAVE evfs_enter
  mov %rsp, %rdi
  sub $256, %rsp
  and $-16, %rsp
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps %xmm\n, 16*\n(%rsp)
  .endr
  call ScreenSyscall
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps 16*\n(%rsp), %xmm\n
  .endr
  mov %eax, %eax
  cmp $3, %eax
  jne 6f
  EVFS_CALL_SAVING_ALL ServeSyscall
6:EVFS_RESTORE_AND_EXIT
  .size evfs_enter, . - evfs_enter

  EVFS_SAVE evfs_finish
  EVFS_CALL_SAVING_ALL FinishSyscall
  EVFS_RESTORE_AND_EXIT
  .size evfs_finish, . - evfs_finish

  # Unwinders and debuggers know it by these very bytes, if no unwind entry covers the one before.
  nop
  .globl evfs_sigaction_return
  .hidden evfs_sigaction_return
evfs_sigaction_return:
  movq $15, %rax
  syscall
  .popsection

  # The stubs are filled in at load. They lie inside the library so that this one unwind entry can
  # describe them all: a stub is a frame of no size that interrupted its site.
  .pushsection .evfs_stubs, "ax", @progbits
  .p2align 12
  .globl evfs_stubs
  .hidden evfs_stubs
  .type evfs_stubs, @function
evfs_stubs:
  .cfi_startproc
  .cfi_signal_frame
  .cfi_def_cfa %rsp, 0
  # rip = p + *(int32_t*)p, where p = (rip | 63) - 3. As a DWARF value expression: breg16 0;
  # const1u 63; or; lit3; minus; dup; deref_size 4; const1u 32; shl; const1u 32; shra; plus.
  .cfi_escape 0x16, 0x10, 17, 0x80, 0, 0x08, 63, 0x21, 0x33, 0x1c, 0x12, 0x94, 4
  .cfi_escape 0x08, 32, 0x24, 0x08, 32, 0x26, 0x22
  .fill 64 * 768, 1, 0xcc
  .cfi_endproc
  .size evfs_stubs, . - evfs_stubs
  .popsection
)");

}  // namespace evfs
