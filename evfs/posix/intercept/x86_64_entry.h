// The assembly between a rewritten site and the dispatcher.
//
// A site jumps to a stub of its own. The stub never touches the stack, so it is safe around vfork
// and clone, and it uses only rcx and r11, which `syscall` destroys anyway:
//
//           the instructions that the jump replaced
//           lea exits, %r11
//           jmp evfs_enter_*     goes on at exits + kExitBytes * verdict
//   exits:  jmp past the site's `syscall`               kDone
//           jmp to the site's `syscall`                 kPass
//           syscall; lea exits, %r11; jmp evfs_finish_* kWatch
//
// A stub's last four bytes hold its site's distance from them, by which those of libc are unwound.
//
// There are three pairs of entries. libc's code keeps nothing in the wide vector registers, which
// any other code may. Go's does not either, but its stacks are tiny, so its entries borrow one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "evfs/base/result.h"

namespace evfs {

inline constexpr size_t kStubBytes = 64;
inline constexpr size_t kLibcStubs = 768;
inline constexpr size_t kExitBytes = 5;

// Before a site leads to them.
Status PrepareEntries(bool for_go);

}  // namespace evfs

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::visibility("hidden")]] extern uint8_t evfs_stubs[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_enter_libc[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_finish_libc[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_enter_any[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_finish_any[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_enter_go[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_finish_go[];
// Where a signal handler returns to.
[[gnu::visibility("hidden")]] extern const uint8_t evfs_sigaction_return[];
// Starts a program whose arguments are at `stack`.
[[gnu::visibility("hidden"), noreturn]] void evfs_start_program(void* stack, uintptr_t entry);
}
// NOLINTEND(readability-identifier-naming)
