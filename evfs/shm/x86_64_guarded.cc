#include "evfs/shm/guarded.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::visibility("hidden")]] extern const uint8_t evfs_guarded_return[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_guarded_end[];
}
// NOLINTEND(readability-identifier-naming)

namespace evfs::shm {

// It keeps no state, so a thread may leave it in any way. A fault is in the guarded function if rbx
// and the top of the stack both hold the address that the function returns to.
asm(R"(
  .pushsection .text
  .irp name, evfs_guarded, evfs_guarded_return, evfs_guarded_end, evfs_load_byte, evfs_rewrite_byte
  .globl \name
  .hidden \name
  .endr
  .type evfs_guarded, @function
  .p2align 4
evfs_guarded:
  .cfi_startproc
  push %rbx
  .cfi_def_cfa_offset 16
  .cfi_offset %rbx, -16
  lea evfs_guarded_return(%rip), %rbx
  call *%rcx
evfs_guarded_return:
  mov $1, %eax
evfs_guarded_end:
  pop %rbx
  .cfi_def_cfa_offset 8
  .cfi_restore %rbx
  ret
evfs_load_byte:
  movb (%rdi), %al
  ret
evfs_rewrite_byte:
  orb $0, (%rdi)
  ret
  .cfi_endproc
  .size evfs_guarded, . - evfs_guarded
  .popsection
)");

bool EscapeGuard(ucontext_t& context) {
  greg_t* const registers = context.uc_mcontext.gregs;
  const auto mark = reinterpret_cast<greg_t>(evfs_guarded_return);
  if (registers[REG_RBX] != mark || *reinterpret_cast<const greg_t*>(registers[REG_RSP]) != mark) {
    return false;
  }
  registers[REG_RSP] += sizeof(greg_t);
  registers[REG_RAX] = 0;
  registers[REG_RIP] = reinterpret_cast<greg_t>(evfs_guarded_end);
  return true;
}

}  // namespace evfs::shm
