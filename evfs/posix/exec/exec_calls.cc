// Running another program: from a mount, or with files of a mount to inherit.

#include <algorithm>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/exec/hand_over.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/process/environment.h"

namespace evfs::posix {
namespace {

// As Linux: how much of a script's first line counts, and how many scripts may run one another.
constexpr size_t kHeaderBytes = 256;
constexpr size_t kMaxScripts = 5;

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
  Result<bool> ExamineOutside(const Path& path);
  Result<bool> UseInterpreter();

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
  client::SettingText executable_;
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
    executable_ << cursor.rest();
  if (executable_.overflowed()) executable_.Clear();
  TRY_ASSIGN(image, CopyToMemory(file));
  dirfd_ = image.get();
  path_ = "";
  flags_ = AT_EMPTY_PATH;
  return false;
}

Result<bool> Exec::ExamineOutside(const Path& path) {
  const char* real = path.replacement() != nullptr ? path.replacement() : path_;
  // A search of PATH tries many places, and a hand-over for each would be slow.
  if (struct stat info; !path.empty()) TRY(TryKernel(SYS_newfstatat, dirfd_, real, &info, flags_));
  found_outside_ = true;
  if (outside_scripts_) {
    const KernelFd file(Kernel(SYS_openat, dirfd_, real, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    Header& header = headers_[scripts_];
    Kernel(SYS_read, file.get(), header.data(), kHeaderBytes);
    if (std::string_view(header.data()).starts_with("#!")) {
      TRY(TryKernel(SYS_faccessat, dirfd_, real, X_OK));
      return UseInterpreter();
    }
  }
  if (real != path_) path_ = (replaced_path_ << real).c_str();
  return false;
}

Result<bool> Exec::Examine(KernelFd& image) {
  Path path(dirfd_, path_);
  PathEnd path_end;
  const Status found = path.FindExisting(flags_, path_end);
  if (found.code() == kOutside) return ExamineOutside(path);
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
  if (image.valid()) {
    TRY(farm_.Build(image.get(), executable_.view(), variables_));
  } else if (LooksForLibrariesInside(variables_)) {
    const KernelFd program(Kernel(SYS_openat, dirfd_, path_, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    TRY(farm_.Build(program.get(), "", variables_));
  }
  Bequest bequest;
  if (image.valid() || scripts_ != 0 || !farm_.libraries().folder.empty() ||
      HandOverNeeded(variables_)) {
    TRY_ASSIGN(variables_, bequest.Prepare(variables_, executable_.view(), farm_, room_));
  }
  const ProgramsSignals signals;
  if (dirfd_ == AT_FDCWD && flags_ == 0) {
    return TryKernel(SYS_execve, path_, arguments_, variables_).status();
  }
  return TryKernel(SYS_execveat, dirfd_, path_, arguments_, variables_, flags_).status();
}

Outcome Execute(RoutedSyscall& routed) {
  client::Pages own_memory;
  client::Pages& memory =
      Process::current->parent != nullptr ? *Process::current->exec_memory : own_memory;
  for (const bool outside_scripts : {false, true}) {
    TRY_ASSIGN(memory, client::Pages::Allocate(Exec::BytesFor(routed)));
    Exec& exec = *new (memory.get()) Exec(routed, outside_scripts);
    Status failure = exec.Run();
    const bool found_outside = exec.found_outside();
    exec.~Exec();
    if (failure.code() != ENOENT || !found_outside) return failure;
  }
  return Status(ENOENT);
}

Verdict ScreenExec(const Route& route, Syscall& call) {
  for (const client::Volume& volume : Process::current->volumes) {
    if (volume.current() != nullptr) return Verdict::kServe;
  }
  char** variables = call.Arg<char**>(route.path.text + 2);
  if (LooksForLibrariesInside(variables) || IsCleared(variables) || ProgramsSignals::Differ()) {
    return Verdict::kServe;
  }
  return Process::current->uses_mounts() ? Verdict::kServe : ScreenPaths(route, call);
}

constexpr Route kRoutes[] = {
    OnPath(SYS_execve, Plain(0), Execute, ScreenExec),
    OnPath(SYS_execveat, At(0), Execute, ScreenExec),
};

}  // namespace

Routes ExecRoutes() { return kRoutes; }

}  // namespace evfs::posix
