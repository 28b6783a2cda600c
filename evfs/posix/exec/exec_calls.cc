// Running another program, so that it has the library and inherits the files of the mounts.

#include <algorithm>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/exec/hand_over.h"
#include "evfs/posix/exec/reach.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/process/environment.h"

namespace evfs::posix {
namespace {

// As Linux: how much of a script's first line counts, and how many scripts may run one another.
constexpr size_t kHeaderBytes = 256;
constexpr size_t kMaxScripts = 5;

Text<32> LinkTo(int fd) { return Text<32>() << "/proc/self/fd/" << fd; }

using Header = std::array<char, kHeaderBytes + 1>;

// One attempt at an exec. What the kernel reads is in one block of memory that starts with this,
// since a vfork child that succeeds cannot free anything.
class Exec {
 public:
  static size_t BytesFor(const RoutedSyscall& routed);

  Exec(const RoutedSyscall& routed, bool outside_scripts);

  // Returns only if it fails.
  Status Run();
  bool found_outside() const { return found_outside_; }

 private:
  static char** Arguments(const RoutedSyscall& routed) {
    return routed[routed.route.path.text + 1];
  }
  static char** Variables(const RoutedSyscall& routed) {
    return routed[routed.route.path.text + 2];
  }

  // True if the path now names an interpreter, which needs examining in turn.
  Result<bool> Examine(KernelFd& image);
  Result<bool> ExamineInside(File& file, KernelFd& image);
  Result<bool> ExamineOutside(const Path& path, KernelFd& image);
  Result<bool> UseInterpreter();
  Reach ExamineProgram(int dirfd, const char* path, int flags, size_t depth, KernelFd& file);
  void LoadInstead(KernelFd& image, KernelFd program);
  Status Enter(const KernelFd& image);

  int dirfd_;
  const char* path_;
  int flags_;
  char** variables_;
  // Whether to read the first line of a kernel's script too, in case it names a program in a mount.
  bool outside_scripts_;
  bool found_outside_ = false;
  size_t scripts_ = 0;
  char** arguments_;
  std::byte* room_;
  std::array<Header, kMaxScripts + 1> headers_;
  Text<PATH_MAX> replaced_path_;
  Text<PATH_MAX> script_path_;
  Header peeked_;
  NextProgram program_;
  client::SettingText starter_;
  const char* const given_path_ = path_;
  SymlinkFarm farm_;
};

size_t Exec::BytesFor(const RoutedSyscall& routed) {
  return sizeof(Exec) + (2 * kMaxScripts + CountOf(Arguments(routed)) + 2) * sizeof(char*) +
         Bequest::BytesFor(Variables(routed));
}

Exec::Exec(const RoutedSyscall& routed, bool outside_scripts)
    : dirfd_(routed.path.dirfd()),
      path_(routed.path.text()),
      flags_(routed.call.number == SYS_execveat ? routed.call.Arg<int>(4) : 0),
      variables_(Variables(routed)),
      outside_scripts_(outside_scripts || LooksForLibrariesInside(variables_)),
      arguments_(reinterpret_cast<char**>(this + 1) + 2 * kMaxScripts) {
  const size_t count = CountOf(Arguments(routed));
  std::copy_n(Arguments(routed), count, arguments_);
  room_ = reinterpret_cast<std::byte*>(arguments_ + count + 2);
}

Result<bool> Exec::UseInterpreter() {
  if (scripts_ == kMaxScripts) return Status(ELOOP);
  constexpr const char* kBlanks = " \t";
  char* line = headers_[scripts_++].data() + 2;
  char* end = line + strcspn(line, "\n");
  while (end != line && strchr(kBlanks, end[-1]) != nullptr) --end;
  *end = '\0';
  char* interpreter = line + strspn(line, kBlanks);
  if (*interpreter == '\0') return Status(ENOEXEC);
  char* option = interpreter + strcspn(interpreter, kBlanks);

  arguments_[0] = const_cast<char*>(path_);
  if (dirfd_ != AT_FDCWD && path_[0] != '/') {
    if (Kernel(SYS_fcntl, dirfd_, F_GETFD) != 0) return Status(ENOENT);
    script_path_ << "/dev/fd/" << dirfd_ << (path_[0] != '\0' ? "/" : "") << path_;
    arguments_[0] = script_path_.data();
  }
  if (*option != '\0') {
    *option++ = '\0';
    *--arguments_ = option + strspn(option, kBlanks);
  }
  path_ = *--arguments_ = interpreter;
  dirfd_ = AT_FDCWD;
  flags_ = 0;
  return true;
}

// The kernel runs a copy, so the program is safe from later changes to its file.
Result<bool> Exec::ExamineInside(File& file, KernelFd& image) {
  Header& header = headers_[scripts_];
  TRY(Read(file, header.data(), kHeaderBytes, 0));
  if (std::string_view(header.data()).starts_with("#!")) return UseInterpreter();

  if (client::PathCursor cursor(""); PrependAbsolutePath(file, cursor).ok())
    program_.executable << cursor.rest();
  if (program_.executable.overflowed()) program_.executable.Clear();
  program_.name << given_path_;
  TRY_ASSIGN(image, CopyToMemory(file));
  dirfd_ = image.get();
  path_ = "";
  flags_ = AT_EMPTY_PATH;
  if (const Reach reach = ReachOf(ElfFile(image.get())); reach == Reach::kLoad) {
    LoadInstead(image, std::move(image));
  } else if (reach != Reach::kPreload) {
    ExplainUnreached(given_path_, reach);
  }
  return false;
}

// Has the kernel run evfs-exec, which loads the program.
void Exec::LoadInstead(KernelFd& image, KernelFd program) {
  image = std::move(program);
  const std::string_view library = setup->library.view();
  starter_ << library.substr(0, library.rfind('/') + 1) << "evfs-exec";
  if (Kernel(SYS_access, starter_.c_str(), X_OK) != 0)
    return ExplainUnreached(given_path_, Reach::kLoad);
  program_.to_load = image.get();
  program_.has_loader = !ElfFile(image.get()).interpreter().empty();
  program_.name.Clear();
  program_.name << given_path_;
  if (program_.executable.empty()) {
    const long bytes = Kernel(SYS_readlink, LinkTo(image.get()).c_str(), program_.executable.data(),
                              client::SettingText::capacity() - 1);
    program_.executable.Resize(std::max(bytes, 0L));
  }
}

// Of what the kernel would end up running, through `depth` scripts so far. Opens `file` only if the
// path itself is that.
Reach Exec::ExamineProgram(int dirfd, const char* path, int flags, size_t depth, KernelFd& file) {
  const Text<32> link = LinkTo(dirfd);
  if (*path == '\0') path = link.c_str();
  struct stat about = {};
  if (depth > kMaxScripts ||
      Kernel(SYS_newfstatat, dirfd, path, &about, flags & AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(about.st_mode) || Kernel(SYS_faccessat, dirfd, path, X_OK) != 0) {
    return Reach::kPreload;
  }
  KernelFd opened(Kernel(SYS_openat, dirfd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  peeked_ = {};
  Kernel(SYS_read, opened.get(), peeked_.data(), kHeaderBytes);
  if (std::string_view(peeked_.data()).starts_with("#!")) {
    Text<kHeaderBytes> interpreter;
    const char* const start = peeked_.data() + 2 + strspn(peeked_.data() + 2, " \t");
    interpreter << std::string_view(start, strcspn(start, " \t\n"));
    return ExamineProgram(AT_FDCWD, interpreter.c_str(), 0, depth + 1, file);
  }
  if (GainsPrivileges(opened.get(), about)) return Reach::kPrivileged;
  if (!opened.valid())
    return Kernel(SYS_faccessat, dirfd, path, R_OK) == 0 ? Reach::kPreload : Reach::kUnreadable;
  const Reach reach = ReachOf(ElfFile(opened.get()));
  if (depth == 0) file = std::move(opened);
  return reach;
}

Result<bool> Exec::ExamineOutside(const Path& path, KernelFd& image) {
  const char* real = path.replacement() != nullptr ? path.replacement() : path_;
  // A search of PATH tries many places, and a hand-over for each would be slow.
  if (struct stat info; !path.empty()) TRY(TryKernel(SYS_newfstatat, dirfd_, real, &info, flags_));
  found_outside_ = true;
  KernelFd program;
  const Reach reach = PassesLibrary(variables_) ? ExamineProgram(dirfd_, real, flags_, 0, program)
                                                : Reach::kPreload;
  if (reach == Reach::kLoad && program.valid()) {
    LoadInstead(image, std::move(program));
  } else if (outside_scripts_ || reach == Reach::kLoad) {
    const KernelFd file(Kernel(SYS_openat, dirfd_, real, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    Header& header = headers_[scripts_];
    Kernel(SYS_read, file.get(), header.data(), kHeaderBytes);
    if (std::string_view(header.data()).starts_with("#!")) {
      TRY(TryKernel(SYS_faccessat, dirfd_, real, X_OK));
      return UseInterpreter();
    }
  }
  if (reach != Reach::kPreload && reach != Reach::kLoad) ExplainUnreached(given_path_, reach);
  if (real != path_) path_ = (replaced_path_ << real).c_str();
  return false;
}

Result<bool> Exec::Examine(KernelFd& image) {
  Path path(dirfd_, path_);
  PathEnd path_end;
  const Status found = path.FindExisting(flags_, path_end);
  if (found.code() == kOutside) return ExamineOutside(path, image);
  TRY(found);
  if (!S_ISREG(path_end.target.mode)) return Status(S_ISLNK(path_end.target.mode) ? ELOOP : EACCES);
  TRY(Caller::Current().Check(path_end.target, X_OK));
  TRY_ASSIGN(File * file,
             client::OpenUnchecked(*path_end.attachment, path_end.target.node, O_RDONLY));
  file->description().client_word = path_end.parent.node.inode;
  Result<bool> script = ExamineInside(*file, image);
  file->Release();
  return script;
}

Status Exec::Run() {
  if ((flags_ & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)) != 0) return Outside();
  KernelFd image;
  for (bool script = true; script;) {
    TRY_ASSIGN(script, Examine(image));
  }
  Status failure = Enter(image);
  // With vm.memfd_noexec, the copy of a program that is in a mount may be mapped, but not run.
  if (failure.code() != EACCES || found_outside_ || program_.to_load >= 0) return failure;
  LoadInstead(image, std::move(image));
  return program_.to_load >= 0 ? Enter(image) : failure;
}

Status Exec::Enter(const KernelFd& image) {
  const bool loads = program_.to_load >= 0;
  if (loads) {
    farm_.Clear();
  } else if (image.valid()) {
    TRY(farm_.Build(image.get(), program_.executable.view(), variables_));
  } else if (LooksForLibrariesInside(variables_)) {
    const KernelFd program(Kernel(SYS_openat, dirfd_, path_, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    TRY(farm_.Build(program.get(), "", variables_));
  }
  Bequest bequest;
  char** variables = variables_;
  if (image.valid() || scripts_ != 0 || !farm_.libraries().folder.empty() ||
      HandOverNeeded(variables_)) {
    TRY_ASSIGN(variables, bequest.Prepare(variables_, program_, farm_, room_));
  }
  const ProgramsSignals signals;
  if (loads || (dirfd_ == AT_FDCWD && flags_ == 0)) {
    return TryKernel(SYS_execve, loads ? starter_.c_str() : path_, arguments_, variables).status();
  }
  return TryKernel(SYS_execveat, dirfd_, path_, arguments_, variables, flags_).status();
}

Outcome Execute(RoutedSyscall& routed) {
  for (const int list : {1, 2}) {
    char** const strings = routed[routed.route.path.text + list];
    if (strings != nullptr && !Readable(strings)) return Status(EFAULT);
  }
  client::Pages own_memory;
  client::Pages& memory =
      Process::current()->parent != nullptr ? *Process::current()->exec_memory : own_memory;
  for (const bool outside_scripts : {false, true}) {
    TRY_ASSIGN(memory, client::Pages::Allocate(Exec::BytesFor(routed)));
    Exec& exec = *new (memory.get()) Exec(routed, outside_scripts);
    Process::current()->exec_call = &routed;
    Status failure = exec.Run();
    Process::current()->exec_call = nullptr;
    const bool found_outside = exec.found_outside();
    exec.~Exec();
    if (failure.code() != ENOENT || !found_outside) return failure;
  }
  return Status(ENOENT);
}

constexpr Route kRoutes[] = {
    OnPath(SYS_execve, Plain(0), Execute, ScreenNothing),
    OnPath(SYS_execveat, At(0), Execute, ScreenNothing),
};

}  // namespace

Routes ExecRoutes() { return kRoutes; }

}  // namespace evfs::posix
