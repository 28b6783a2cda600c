#include "evfs/posix/maps/fault_signals.h"

#include "evfs/posix/intercept/x86_64_entry.h"
#include "evfs/posix/maps/paging.h"
#include "evfs/shm/guarded.h"

namespace evfs::posix {
namespace {

using client::Exclusive;
using client::SignalAction;
using client::SignalMask;

// SA_RESTORER.
constexpr uint64_t kHasRestorer = 0x04000000;

// As the program believes.
constinit thread_local bool bus_blocked = false;
constinit std::atomic<uint32_t> remappings = 0;
constinit thread_local uint32_t remappings_seen = 0;

long SetAction(int signal, const SignalAction* action, SignalAction* old = nullptr) {
  return Kernel(SYS_rt_sigaction, signal, action, old, sizeof(SignalMask));
}
long SetMask(int how, const SignalMask* mask, SignalMask* old = nullptr) {
  return Kernel(SYS_rt_sigprocmask, how, mask, old, sizeof(SignalMask));
}

bool IsFault(int signal) { return signal == SIGBUS || signal == SIGSEGV; }
SignalAction& ProgramsAction(int signal) {
  return Process::current()->signals.on_fault[signal == SIGBUS ? 1 : 0];
}

// It comes again once the handler has returned, or else once the program unblocks it.
void SendAgain(int signal, siginfo_t* info) {
  const SignalMask mask = client::MaskOf(signal);
  SetMask(SIG_BLOCK, &mask);
  Kernel(SYS_rt_tgsigqueueinfo, Kernel(SYS_getpid), Kernel(SYS_gettid), signal, info);
}

bool ServeOwn(int signal, const siginfo_t& info, ucontext_t& context) {
  const bool missing = signal == SIGBUS && info.si_code == BUS_ADRERR;
  if (missing && ServeFault(AsWord(info.si_addr))) return true;
  if ((missing || (signal == SIGSEGV && info.si_code == SEGV_ACCERR)) &&
      ThisThread(remappings_seen) != remappings) {
    const Exclusive exclusive;
    ThisThread(remappings_seen) = remappings;
    return true;
  }
  return shm::EscapeGuard(context);
}

void Install(int signal);

void OnFault(int signal, siginfo_t* info, void* erased) {
  auto& context = *static_cast<ucontext_t*>(erased);
  const bool sent = info->si_code <= 0;
  if (!sent && ServeOwn(signal, *info, context)) return;
  const SignalAction action = ProgramsAction(signal);
  if (sent && signal == SIGBUS && ThisThread(bus_blocked)) {
    sigaddset(&context.uc_sigmask, SIGBUS);
    return SendAgain(signal, info);
  }
  if (!action.has_handler()) {
    if (sent && action.handler == SIG_IGN) return;
    const SignalAction fatal;
    SetAction(signal, &fatal);
    return SendAgain(signal, info);
  }
  if ((action.flags & SA_RESETHAND) != 0) {
    const Exclusive exclusive;
    ProgramsAction(signal).handler = SIG_DFL;
    Install(signal);
  }
  // The kernel passes all three to any handler.
  std::bit_cast<decltype(&OnFault)>(action.handler)(signal, info, erased);
}

sighandler_t OwnHandler() { return std::bit_cast<sighandler_t>(&OnFault); }

// The kernel does for the library's handler all that it would for the program's.
void Install(int signal) {
  SignalAction own = ProgramsAction(signal);
  if (!own.has_handler()) own = {.flags = SA_RESTART};
  if ((own.flags & kHasRestorer) == 0) own.restorer = evfs_sigaction_return;
  own.handler = OwnHandler();
  own.flags &= ~static_cast<uint64_t>(SA_RESETHAND);
  own.flags |= SA_SIGINFO | kHasRestorer | (signal == SIGBUS ? SA_NODEFER : 0);
  own.mask &= ~kBusMask;
  SetAction(signal, &own);
}

Outcome ChangeAction(RoutedSyscall& routed) {
  const int signal = routed[0];
  const SignalAction* const given = routed[1];
  SignalAction* const out = routed[2];
  if (given != nullptr && !Readable(given, sizeof(*given))) return Status(EFAULT);
  SignalAction action = given != nullptr ? *given : SignalAction();
  SignalAction old;
  if (const Exclusive exclusive; IsFault(signal)) {
    CatchFaults();
    old = ProgramsAction(signal);
    action.mask &= ~(client::MaskOf(SIGKILL) | client::MaskOf(SIGSTOP));
    if (given != nullptr) ProgramsAction(signal) = action;
    if (given != nullptr) Install(signal);
  } else {
    SignalMask& blocking = Process::current()->signals.blocking_bus;
    const SignalMask bit = client::MaskOf(signal);
    const bool blocks = (std::exchange(action.mask, action.mask & ~kBusMask) & kBusMask) != 0;
    TRY(TryKernel(SYS_rt_sigaction, signal, given != nullptr ? &action : nullptr, &old,
                  sizeof(bit)));
    if ((blocking & bit) != 0) old.mask |= kBusMask;
    if (given != nullptr) blocking = blocks ? blocking | bit : blocking & ~bit;
  }
  return out == nullptr || shm::GuardedCopy(out, &old, sizeof(old)) ? Outcome(0) : Status(EFAULT);
}

Verdict ScreenAction(const Route&, Syscall& call) {
  const int signal = call.Arg<int>(0);
  const auto* const action = call.Arg<const SignalAction*>(1);
  if (signal < 1 || signal >= NSIG || call.Arg<size_t>(3) != sizeof(SignalMask)) {
    return Verdict::kPass;
  }
  return ServeIf(
      IsFault(signal) || (Process::current()->signals.blocking_bus & client::MaskOf(signal)) != 0 ||
      (action != nullptr && Readable(action, sizeof(*action)) && (action->mask & kBusMask) != 0));
}

// It is called often, so it is served here, where few registers are saved.
Verdict ScreenMask(const Route&, Syscall& call) {
  const int how = call.Arg<int>(0);
  const auto* const given = call.Arg<const SignalMask*>(1);
  auto* const old = call.Arg<SignalMask*>(2);
  if (call.Arg<size_t>(3) != sizeof(SignalMask) ||
      (given != nullptr &&
       (how < SIG_BLOCK || how > SIG_SETMASK || !Readable(given, sizeof(*given))))) {
    return Verdict::kPass;
  }
  SignalMask mask = given != nullptr ? *given : 0;
  const bool named = (mask & kBusMask) != 0;
  const bool was_blocked = ThisThread(bus_blocked);
  if (!named && !was_blocked) return Verdict::kPass;
  if (given != nullptr && (named || how == SIG_SETMASK))
    ThisThread(bus_blocked) = named && how != SIG_UNBLOCK;
  if (how != SIG_UNBLOCK) mask &= ~kBusMask;
  call.result = SetMask(how, given != nullptr ? &mask : nullptr, old);
  if (call.result == 0 && old != nullptr && was_blocked) *old |= kBusMask;
  return Verdict::kDone;
}

constexpr Route kRoutes[] = {
    {SYS_rt_sigaction, ScreenAction, ChangeAction},
    {SYS_rt_sigprocmask, ScreenMask, nullptr},
};

}  // namespace

Routes SignalRoutes() { return kRoutes; }

void CatchFaults() {
  for (const int signal : {SIGSEGV, SIGBUS}) {
    SignalAction found;
    if (SetAction(signal, nullptr, &found) != 0 || found.handler == OwnHandler()) continue;
    ProgramsAction(signal) = found;
    Install(signal);
  }
}

void UnblockBus() {
  SignalMask inherited = 0;
  SetMask(SIG_BLOCK, nullptr, &inherited);
  ThisThread(bus_blocked) = (inherited & kBusMask) != 0;
  if (ThisThread(bus_blocked)) SetMask(SIG_UNBLOCK, &kBusMask);
}

void NoteRemapping() { ++remappings; }

bool ProgramsSignals::Differ() {
  return ThisThread(bus_blocked) || ProgramsAction(SIGSEGV).handler == SIG_IGN ||
         ProgramsAction(SIGBUS).handler == SIG_IGN;
}

ProgramsSignals::ProgramsSignals() {
  if (ThisThread(bus_blocked)) SetMask(SIG_BLOCK, &kBusMask);
  for (const int signal : {SIGSEGV, SIGBUS}) {
    if (ProgramsAction(signal).handler == SIG_IGN) SetAction(signal, &ProgramsAction(signal));
  }
}

ProgramsSignals::~ProgramsSignals() {
  if (!Differ()) return;
  {
    const Exclusive exclusive;
    CatchFaults();
  }
  SetMask(SIG_UNBLOCK, &kBusMask);
}

}  // namespace evfs::posix
