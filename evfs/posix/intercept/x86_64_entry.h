// The assembly between a rewritten site and the dispatcher.
//
// A site jumps to a stub of its own. The stub never touches the stack, so it is safe around vfork
// and clone, and it uses only rcx and r11, which `syscall` destroys anyway:
//
//           the instructions that the jump replaced
//           lea exits, %r11
//           jmp evfs_enter       goes on at exits + kExitBytes * verdict
//   exits:  jmp past the site's `syscall`               kDone
//           jmp to the site's `syscall`                 kPass
//           syscall; lea exits, %r11; jmp evfs_finish   kWatch
//
// A stub's last four bytes hold its site's distance from them, by which it is unwound.
#pragma once

#include <cstddef>
#include <cstdint>

namespace evfs {

inline constexpr size_t kStubBytes = 64;
inline constexpr size_t kMaxStubs = 768;
inline constexpr size_t kExitBytes = 5;

enum class VectorSave : uint8_t { kFxsave, kXsave, kXsavec };

}  // namespace evfs

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::visibility("hidden")]] extern uint8_t evfs_stubs[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_enter[];
[[gnu::visibility("hidden")]] extern const uint8_t evfs_finish[];
// Where a signal handler returns to.
[[gnu::visibility("hidden")]] extern const uint8_t evfs_sigaction_return[];
[[gnu::visibility("hidden")]] extern evfs::VectorSave evfs_vector_save;
}
// NOLINTEND(readability-identifier-naming)
