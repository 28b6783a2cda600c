#include "evfs/posix/exec/reach.h"

#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

Reach ReachOf(const ElfFile& program) {
  constexpr std::string_view kLoader = "ld-linux-x86-64.so.2";
  if (program.header() == nullptr) {
    const std::span header = program.ArrayAt<Elf32_Ehdr>(0, 1);
    const bool runs = program.has_magic() && !header.empty() && header[0].e_machine == EM_386;
    return runs ? Reach::kOtherMachine : Reach::kPreload;
  }
  const bool runs = (program.header()->e_type == ET_EXEC || program.header()->e_type == ET_DYN) &&
                    !program.segments().empty();
  const bool uses_glibc =
      program.interpreter().ends_with(kLoader) || program.Find(DT_SONAME) == kLoader;
  return runs && !uses_glibc ? Reach::kLoad : Reach::kPreload;
}

bool GainsPrivileges(int fd, const struct stat& about) {
  constexpr mode_t kSetGid = S_ISGID | S_IXGRP;
  const long user = Kernel(SYS_getuid);
  const bool asks = ((about.st_mode & S_ISUID) != 0 && about.st_uid != user) ||
                    ((about.st_mode & kSetGid) == kSetGid && about.st_gid != Kernel(SYS_getgid)) ||
                    (user != 0 && Kernel(SYS_fgetxattr, fd, "security.capability", nullptr, 0) > 0);
  struct statfs volume = {};
  return asks && Kernel(SYS_prctl, PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 &&
         (Kernel(SYS_fstatfs, fd, &volume) != 0 || (volume.f_flags & ST_NOSUID) == 0);
}

void ExplainUnreached(std::string_view program, Reach reach) {
  const char* const cause =
      reach == Reach::kOtherMachine ? "it is a 32-bit program"
      : reach == Reach::kPrivileged ? "it is setuid, setgid or has capabilities"
      : reach == Reach::kUnreadable ? "it cannot be read"
                                    : "evfs-exec is not in the folder of libevfs.so";
  Complain(program, reach == Reach::kUnreadable ? " may" : " will", " not see ",
           setup->mounts()[0].path.view(), ", since ", cause, "; use 'evfs mount' if it needs to");
}

}  // namespace evfs::posix
