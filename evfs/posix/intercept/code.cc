#include "evfs/posix/intercept/code.h"

#include <link.h>
#include <sys/auxv.h>

#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/exec/symlink_farm.h"
#include "evfs/posix/intercept/edited_code.h"
#include "evfs/posix/intercept/plan_cache.h"

namespace evfs::posix {
namespace {

PlanCache OpenCache() {
  return {client::OpenRuntimeFolder(setup->mounts()[0].settings), WantsCall};
}

template <typename Make>
Result<Plan> PlanFor(const PlanCache& cache, const struct stat& about, Make make) {
  if (std::optional<Plan> kept = cache.Find(about)) return std::move(*kept);
  TRY_ASSIGN(Plan plan, make());
  cache.Keep(about, plan);
  return plan;
}

Result<Plan> PlanOf(const Result<KernelFd>& file) {
  return file.ok() ? MakePlan(file->get(), WantsCall) : file.status();
}

void Intercept(const MappedCode& code, const Result<Plan>& plan, std::string_view name) {
  const Status patched = plan.ok() ? Patch(code, *plan) : plan.status();
  Text<128> cause;
  if (!patched.ok()) {
    cause << (patched.code() == EILSEQ ? "its code has been changed" : patched.message());
  } else if (const uint64_t at = plan->failure_offset;
             at != 0 && at - code.file_offset < code.bytes.size()) {
    cause << "the call at byte " << at << " cannot be rewritten";
  } else {
    return;
  }
  if (code.is_libc && patched.code() != EILSEQ) {
    RefuseToStart("cannot intercept the system calls of ", name, ": ", cause.view(),
                  "; run this program without libevfs.so, and use 'evfs mount'");
  }
  Complain("some system calls of ", name, " will not see ", setup->mounts()[0].path.view(), ": ",
           cause.view(), "; use 'evfs mount' if they need it");
}

// A look at little code is quicker than one in the cache.
bool MayHaveSyscalls(std::span<const uint8_t> code) {
  return code.size() > 32 * kKiB || memmem(code.data(), code.size(), "\x0f\x05", 2) != nullptr;
}

int InterceptObject(dl_phdr_info* object, size_t, void* erased_cache) {
  const PlanCache& cache = *static_cast<const PlanCache*>(erased_cache);
  if (object->dlpi_addr == getauxval(AT_SYSINFO_EHDR) && object->dlpi_addr != 0) return 0;
  const char* path = object->dlpi_name;
  // A loader that was run as a command is what the kernel takes for the program.
  if (*path == '\0') {
    path = getauxval(AT_BASE) != 0 && Kernel(SYS_access, "/proc/self/exe", F_OK) == 0
               ? "/proc/self/exe"
               : reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  }
  const bool is_libc = std::string_view(path).ends_with("/libc.so.6") ||
                       (object->dlpi_addr == _r_debug.r_ldbase && object->dlpi_addr != 0);
  for (const Elf64_Phdr& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
    const MappedCode code = {
        {reinterpret_cast<uint8_t*>(object->dlpi_addr + header.p_vaddr), header.p_filesz},
        header.p_offset,
        ProtectionOf(header),
        is_libc};
    if (!MayHaveSyscalls(code.bytes)) continue;
    struct stat about = {};
    Kernel(SYS_stat, path, &about);
    const auto make = [path] { return PlanOf(OpenKernel(SYS_open, path, O_RDONLY | O_CLOEXEC)); };
    const Result<Plan> plan = PlanFor(cache, about, make);
    Intercept(code, plan, *object->dlpi_name != '\0' ? path : "this program");
    if (plan.ok() && !plan->sites.empty()) NoteEditedCode(code.bytes);
  }
  return 0;
}

}  // namespace

void InterceptLoadedCode() {
  PlanCache cache = OpenCache();
  dl_iterate_phdr(InterceptObject, &cache);
  NoteEditedCode(OwnCode());
}

void InterceptMappedCode(const MappedCode& code, int fd) {
  File* const file = Process::current()->descriptors.Find(fd);
  struct stat about = {};
  if (file != nullptr ? !StatFile(*file, &about).ok() : Kernel(SYS_fstat, fd, &about) != 0) return;
  const auto make = [&] {
    return file != nullptr ? PlanOf(CopyToMemory(*file)) : MakePlan(fd, WantsCall);
  };
  if (!S_ISREG(about.st_mode)) return;
  Intercept(code, PlanFor(OpenCache(), about, make), "a part of this program");
}

}  // namespace evfs::posix
