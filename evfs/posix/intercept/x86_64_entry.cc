#include "evfs/posix/intercept/x86_64_entry.h"

#include <atomic>

#include "evfs/client/runtime/memory.h"
#include "evfs/posix/intercept/intercept.h"
#include "evfs/posix/intercept/x86_64_features.h"

#ifdef __AVX__
#error "ScreenSyscall() would destroy the upper halves of the vector registers; build without AVX"
#endif

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
// 0 if the processor has no wide vector registers, and 1 to save them by xsave. From 2 on it says
// which are in use, and has xsavec. At 3, 512-bit moves do not slow its clock.
[[gnu::visibility("hidden")]] extern uint8_t evfs_vector_save;
// The first and the last stack for Go. Each has a word at its top that is 1 while it is in use.
[[gnu::visibility("hidden")]] extern uintptr_t evfs_stack_tops[2];
}
// NOLINTEND(readability-identifier-naming)

namespace evfs {
namespace {

// So many threads can be in the dispatcher at once. Only the pages that are used take memory.
constexpr size_t kStacks = 8192;
// The odd cache line keeps their tops out of each other's way.
constexpr size_t kStackBytes = 65600;

}  // namespace

Status PrepareEntries(bool for_go) {
  const bool tells =
      CPU_FEATURE_ACTIVE(XSAVEC) && CPU_FEATURE_ACTIVE(XGETBV_ECX_1) && CPU_FEATURE_ACTIVE(AVX);
  evfs_vector_save =
      tells ? 2 + CPU_FEATURE_ACTIVE(AVX512_VBMI2) : static_cast<int>(CPU_FEATURE_PRESENT(OSXSAVE));
  if (!for_go || evfs_stack_tops[0] != 0) return {};
  TRY_ASSIGN(client::Pages stacks, client::Pages::Allocate((kStacks + 1) * kStackBytes));
  Kernel(SYS_madvise, stacks.get(), stacks.bytes(), MADV_NOHUGEPAGE);
  evfs_stack_tops[0] = AsWord(stacks.Release()) + kStackBytes;
  evfs_stack_tops[1] = evfs_stack_tops[0] + (kStacks - 1) * kStackBytes;
  return {};
}

void ReleaseStackOf(const void* call) {
  const uintptr_t stack = (AsWord(call) + kStackBytes - evfs_stack_tops[0]) / kStackBytes;
  if (evfs_stack_tops[0] == 0 || stack >= kStacks) return;
  *reinterpret_cast<std::atomic<uint32_t>*>(evfs_stack_tops[0] + stack * kStackBytes) = 0;
}

static_assert(sizeof(Syscall) == 64 && offsetof(Syscall, result) == 56);
static_assert(kStubBytes == 64 && kLibcStubs == 768 && kExitBytes == 5 && kStackBytes == 65600);
static_assert(static_cast<int>(Verdict::kDone) == 0 && static_cast<int>(Verdict::kServe) == 3);

// The frame, from rbp: the red zone at 16, the stub's exits at 8, the flags at -8, a Syscall at
// -72.
asm(R"(
  .pushsection .bss
  .globl evfs_vector_save, evfs_stack_tops
  .hidden evfs_vector_save, evfs_stack_tops
  .p2align 3
evfs_stack_tops:
  .zero 16
evfs_vector_save:
  .zero 1
  .popsection

  # Takes the first free stack from one that the goroutine's own suggests.
  .macro EVFS_BORROW_STACK
  mov %esp, %ecx
  shr $11, %ecx
  imul $0x9e3779b1, %ecx, %ecx
  shr $26, %ecx
  imul $65600, %ecx, %ecx
  add evfs_stack_tops(%rip), %rcx
1:lock btsl $0, (%rcx)
  jnc 2f
  add $65600, %rcx
  cmp evfs_stack_tops+8(%rip), %rcx
  jbe 1b
  mov evfs_stack_tops(%rip), %rcx
  jmp 1b
2:mov %rsp, 8(%rcx)
  mov %rcx, %rsp
  .endm

  # Calls a function of the Syscall, with the AVX and AVX-512 state saved for `any` code. xsave is
  # slow and large, so it is only for when the upper parts of the first 16 registers are in use.
  .macro EVFS_CALL function, code
  lea -72(%rbp), %rdi
  .ifc \code, any
  cmpb $1, evfs_vector_save(%rip)
  jb 3f
  je 6f
  mov $1, %ecx
  xgetbv
  test $0x44, %al
  jnz 6f
  cmpb $3, evfs_vector_save(%rip)
  je 7f
  # Masks and the other 16 are in use as soon as libc has run.
  test $0xa0, %al
  jnz 6f
  call \function
  vzeroupper
  jmp 4f

7:sub $1088, %rsp
  .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
  vmovaps %zmm\n, 64*(\n-16)(%rsp)
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
  kmovq %k\n, 1024+8*\n(%rsp)
  .endr
  call \function
  .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
  vmovaps 64*(\n-16)(%rsp), %zmm\n
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
  kmovq 1024+8*\n(%rsp), %k\n
  .endr
  vzeroupper
  add $1088, %rsp
  jmp 4f

6:sub $2752, %rsp
  xor %edx, %edx
  mov $0xe6, %eax
  .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
  mov %rdx, \offset(%rsp)
  .endr
  cmpb $1, evfs_vector_save(%rip)
  je 1f
  xsavec (%rsp)
  jmp 2f
1:xsave (%rsp)
2:call \function
  mov %eax, %ecx
  xor %edx, %edx
  mov $0xe6, %eax
  xrstor (%rsp)
  mov %ecx, %eax
  add $2752, %rsp
  jmp 4f
  .endif
3:call \function
4:
  .endm

  .macro EVFS_ENTRY kind, code
  .globl evfs_\kind\()_\code
  .hidden evfs_\kind\()_\code
  .type evfs_\kind\()_\code, @function
  .p2align 4
evfs_\kind\()_\code:
  .cfi_startproc
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %r11
  .ifc \code, go
  EVFS_BORROW_STACK
  .endif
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
  sub $256, %rsp
  and $-64, %rsp
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps %xmm\n, 16*\n(%rsp)
  .endr

  .ifc \kind, enter
  lea -72(%rbp), %rdi
  call ScreenSyscall
  cmp $3, %eax
  jne 5f
  EVFS_CALL ServeSyscall, \code
  .else
  EVFS_CALL FinishSyscall, \code
  .endif

5:.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movaps 16*\n(%rsp), %xmm\n
  .endr
  mov %eax, %eax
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
  .ifc \code, go
  mov %rsp, %rcx
  mov 8(%rcx), %rsp
  movl $0, (%rcx)
  .endif
  jmp *%r11
  .cfi_endproc
  .size evfs_\kind\()_\code, . - evfs_\kind\()_\code
  .endm

  .pushsection .text.hot, "ax", @progbits
  EVFS_ENTRY enter, libc
  EVFS_ENTRY finish, libc
  EVFS_ENTRY enter, any
  EVFS_ENTRY finish, any
  EVFS_ENTRY enter, go
  EVFS_ENTRY finish, go

  .globl evfs_start_program
  .hidden evfs_start_program
evfs_start_program:
  mov %rdi, %rsp
  xor %edx, %edx
  xor %ebp, %ebp
  jmp *%rsi

  # Unwinders and debuggers know it by these very bytes, if no unwind entry covers the one before.
  nop
  .globl evfs_sigaction_return
  .hidden evfs_sigaction_return
evfs_sigaction_return:
  movq $15, %rax
  syscall
  .popsection

  # libc's stubs are filled in at load. They lie inside the library so that this one unwind entry can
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
