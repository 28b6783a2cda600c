#include "evfs/posix/process/foreign_threads.h"

#include <asm/prctl.h>
#include <link.h>
#include <linux/futex.h>

#include <cstring>
#include <new>
#include <span>

#include "evfs/base/cpu.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/client/runtime/memory.h"

namespace evfs::posix {
namespace {

// What GS points at. The variables lie before it, as they do before the thread pointer.
struct Block {
  static constexpr long kBeingMade = 0;
  static constexpr long kFree = -1;

  Block* self = this;
  // They form a ring. Under Exclusive.
  Block* next = this;
  std::atomic<long> thread = kBeingMade;

  // For the two sides of the clone.
  std::atomic<long> creator = 0;
  uintptr_t creators_pointer = 0;
  client::SignalMask mask = 0;
  bool starting = false;
};

// Null in the first thread, which keeps the variables that libc gave it.
constinit thread_local Block* own_block = nullptr;
constinit Block* cursor = nullptr;

// Where the library's variables start, before the thread pointer, and what they start as.
constinit size_t variables_distance = 0;
constinit size_t variables_bytes = 0;
constinit std::span<const std::byte> initial_values;

int NoteVariables(dl_phdr_info* object, size_t, void*) {
  for (const Elf64_Phdr& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t within = AsWord(&own_block) - AsWord(object->dlpi_tls_data);
    if (header.p_type != PT_TLS || within >= header.p_memsz) continue;
    variables_distance = AsWord(__builtin_thread_pointer()) - AsWord(object->dlpi_tls_data);
    variables_bytes = header.p_memsz;
    initial_values = {reinterpret_cast<const std::byte*>(object->dlpi_addr + header.p_vaddr),
                      header.p_filesz};
  }
  return 0;
}

// A thread's end is not intercepted, since it may have unmapped its stack by then.
bool IsUnused(const Block& block) {
  const long thread = block.thread;
  return thread == Block::kFree ||
         (thread != Block::kBeingMade && Kernel(SYS_tkill, thread, 0) == -ESRCH);
}

void ResetVariables(Block* block) {
  std::byte* const variables = reinterpret_cast<std::byte*>(block) - variables_distance;
  std::memset(variables, 0, variables_bytes);
  std::memcpy(variables, initial_values.data(), initial_values.size());
}

Result<Block*> TakeBlock() {
  constexpr int kLooks = 4;
  const client::Exclusive exclusive;
  for (int look = 0; look < kLooks && cursor != nullptr; ++look) {
    cursor = cursor->next;
    if (!IsUnused(*cursor)) continue;
    cursor->thread = Block::kBeingMade;
    return cursor;
  }
  const size_t before_bytes = RoundUp(variables_distance, kCacheLineBytes);
  TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(before_bytes + sizeof(Block)));
  auto* const block = new (static_cast<std::byte*>(pages.Release()) + before_bytes) Block;
  if (cursor != nullptr) block->next = std::exchange(cursor->next, block);
  return cursor = block;
}

}  // namespace

void ExpectForeignThreads() {
  if (threads_are_foreign) return;
  dl_iterate_phdr(NoteVariables, nullptr);
  threads_are_foreign = Kernel(SYS_arch_prctl, ARCH_SET_GS, __builtin_thread_pointer()) == 0;
}

Status BeginThread() {
  TRY_ASSIGN(Block * block, TakeBlock());
  ResetVariables(block);
  block->mask = client::BlockSignals();
  block->creator = Kernel(SYS_gettid);
  block->creators_pointer = ForeignThreadPointer();
  block->starting = true;
  Kernel(SYS_arch_prctl, ARCH_SET_GS, block);
  ThisThread(own_block) = block;
  return {};
}

bool FinishThread(long result) {
  Block* const block = ThisThread(own_block);
  if (block == nullptr) return false;
  const client::SignalMask mask = block->mask;
  if (result != 0 && block->creator == Kernel(SYS_gettid)) {
    Kernel(SYS_arch_prctl, ARCH_SET_GS, block->creators_pointer);
    block->creator = 0;
    block->thread = result > 0 ? result : Block::kFree;
  } else if (result != 0 || !std::exchange(block->starting, false)) {
    return false;
  }
  client::RestoreSignals(mask);
  return true;
}

Status HiddenThread::Start(void (*function)(void*), void* argument) {
  constexpr size_t kStackBytes = 256 * kKiB;
  // libc's own variables, and its record of a thread, stay zeroes on either side.
  constexpr size_t kMarginBytes = 16 * kKiB;
  Join();
  if (variables_bytes == 0) dl_iterate_phdr(NoteVariables, nullptr);
  const size_t block_offset = kStackBytes + kMarginBytes + RoundUp(variables_distance, kPageBytes);
  TRY_ASSIGN(memory_, client::Pages::Allocate(block_offset + kMarginBytes));
  auto* const block = reinterpret_cast<Block*>(memory_.get() + block_offset);
  block->self = block;
  ResetVariables(block);
  function_ = function;
  argument_ = argument;
  const auto run = [](void* erased) {
    Kernel(SYS_arch_prctl, ARCH_SET_GS, __builtin_thread_pointer());
    client::RestoreSignals(~(client::MaskOf(SIGSEGV) | client::MaskOf(SIGBUS)));
    const auto& self = *static_cast<HiddenThread*>(erased);
    self.function_(self.argument_);
  };
  constexpr long kFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                          CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  has_hidden_threads = true;
  const client::SignalMask mask = client::BlockSignals();
  const long thread = CloneAndRun(kFlags, memory_.get() + kStackBytes, run, this, block, &id_);
  client::RestoreSignals(mask);
  return Status(static_cast<int>(-std::min(thread, 0L)));
}

void HiddenThread::Join() {
  for (int32_t id = 0; (id = id_) != 0;) Kernel(SYS_futex, &id_, FUTEX_WAIT, id, nullptr);
}

void KeepOwnThread() {
  if (Block* const block = ThisThread(own_block)) block->thread = Kernel(SYS_gettid);
}

}  // namespace evfs::posix
