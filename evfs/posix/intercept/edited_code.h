// A fork skips the page tables of a file's mapping, unless some page of it has been changed. Then
// it copies them all, and the child undoes that again. Most of libc's are there only from the
// start-up.
#pragma once

#include <cstdint>
#include <span>

namespace evfs::posix {

// The library's own, which holds libc's stubs. It is edited as a whole, so as not to be split round
// them.
std::span<uint8_t> OwnCode();

// At the start: code that has been edited, and is never unloaded.
void NoteEditedCode(std::span<const uint8_t> code);

// Under Exclusive, before each fork. Once a process has made a few, this unmaps the unchanged pages
// of that code. Those that it still runs come back by a fault.
void ShedUnchangedCode();

}  // namespace evfs::posix
