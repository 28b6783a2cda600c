#include "evfs/posix/maps/maps_file.h"

#include <sys/sysmacros.h>

#include <charconv>

#include "evfs/posix/maps/mappings.h"

namespace evfs::posix {
namespace {

bool IsOwnMapsFile(std::string_view path) {
  constexpr std::string_view kProc = "/proc/";
  if (!path.starts_with(kProc) || !(path.ends_with("/maps") || path.ends_with("/smaps")))
    return false;
  path.remove_prefix(kProc.size());
  const std::string_view process(path.data(), path.find('/'));
  return process == "self" || process == "thread-self" ||
         process == (Text<16>() << Kernel(SYS_getpid)).view();
}

struct Copy {
  // A line has a path in which any byte may be spelled with four.
  using Line = Text<4 * PATH_MAX + 128>;

  void AddHex(uint32_t number) {
    std::array<char, 8> digits;
    const char* const end = std::to_chars(digits.begin(), digits.end(), number, 16).ptr;
    out << (number < 16 ? "0" : "") << std::string_view(digits.data(), end);
  }
  // False if it is no line of a mapping of a file that has a name.
  bool AddRenamed(std::string_view line) {
    uintptr_t start = 0;
    const char* const dash = std::from_chars(line.begin(), line.end(), start, 16).ptr;
    const std::optional<Mapping> mapping =
        dash != line.end() && *dash == '-' ? mappings.First(start, start + 1) : std::nullopt;
    client::PathCursor cursor("");
    if (!mapping || !PrependAbsolutePath(*mapping->file, cursor).ok()) return false;
    // The addresses, the permissions and the offset stay.
    size_t kept = 0;
    for (int field = 0; field < 3; ++field) kept = line.find(' ', kept) + 1;
    const size_t line_start = out.size();
    const dev_t device = mapping->file->attachment().device_number();
    out << std::string_view(line.data(), kept);
    AddHex(major(device));
    out << ":";
    AddHex(minor(device));
    out << " " << mapping->file->node().inode << " ";
    constexpr size_t kPathColumn = 73;
    while (out.size() < line_start + kPathColumn) out << " ";
    for (const char& byte :
         std::string_view(cursor.rest().data(), std::min<size_t>(cursor.rest().size(), PATH_MAX))) {
      out << (byte == '\n' ? "\\012" : std::string_view(&byte, 1));
    }
    out << "\n";
    return true;
  }
  Status Flush(int fd) {
    const bool whole = Kernel(SYS_write, fd, out.data(), out.size()) == std::ssize(out.view());
    out.Clear();
    return Status(whole ? 0 : ENOMEM);
  }
  Status Run(int from, int to) {
    while (true) {
      TRY_ASSIGN(const long got, TryKernel(SYS_read, from, in.data() + in.size(),
                                           Line::capacity() - 1 - in.size()));
      if (got == 0) return Flush(to);
      in.Resize(in.size() + got);
      std::string_view rest = in.view();
      for (size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
        const std::string_view line(rest.data(), end + 1);
        if (!AddRenamed(line)) out << line;
        if (out.size() > Line::capacity()) TRY(Flush(to));
      }
      std::memmove(in.data(), rest.data(), rest.size());
      in.Resize(rest.size());
    }
  }

  Line in;
  Text<2 * Line::capacity() + 1> out;
};

}  // namespace

Outcome OpenMapsFile(const char* path, int flags) {
  if (!mappings.First(0, UINTPTR_MAX) || !IsOwnMapsFile(path)) {
    return Outside();
  }
  // First, so that it gets the lowest number.
  TRY_ASSIGN(KernelFd copy,
             OpenKernel(SYS_memfd_create, "maps", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0));
  TRY_ASSIGN(const KernelFd real, OpenKernel(SYS_open, path, O_RDONLY | O_CLOEXEC));
  TRY_ASSIGN(const client::Pages room, client::Pages::Allocate(sizeof(Copy)));
  TRY((new (room.get()) Copy)->Run(real.get(), copy.get()));
  Kernel(SYS_lseek, copy.get(), 0, SEEK_SET);
  return copy.Release();
}

}  // namespace evfs::posix
