#include "evfs/client/session/queue_pair.h"

#include <sched.h>

#include <algorithm>
#include <csignal>
#include <new>

#include "evfs/base/clock.h"
#include "evfs/client/session/meter.h"
#include "evfs/shm/guarded.h"

namespace evfs::client {
namespace {

// How long a wait spins before it yields, and then sleeps.
constexpr int64_t kLargeReadYieldNs = 30 * kMicrosecondNs;
constexpr int64_t kEngineSpinNs = 8 * kMicrosecondNs;
constexpr int64_t kDeviceSpinNs = 2 * kMicrosecondNs;
// To spin through one longer wait after another takes several times the processor time that the
// kernel's own file systems do. The syncs of a growing file beat theirs without that.
constexpr int64_t kLongDeviceWaitNs = 50 * kMicrosecondNs;
// A lone caller keeps no other from the poller, so it stays awake through the slower answers too.
constexpr int64_t kTurnsLimits = 4;

QueuePair::WaitsFor WaitOf(const shm::Call& call) {
  using enum QueuePair::WaitsFor;
  if (shm::Flushes(call)) return kFlush;
  if (call.kind == CallKind::kWriteDirect || (call.flags & shm::kCallDirect) != 0) return kDevice;
  return call.kind == CallKind::kRead && call.length_bytes >= 64 * kKiB ? kLargeRead : kEngine;
}

bool IsForDevice(QueuePair::WaitsFor whom) {
  return whom == QueuePair::WaitsFor::kDevice || whom == QueuePair::WaitsFor::kFlush;
}

// Nothing for a call that is only a step of a read, a write or a lookup.
std::optional<shm::Operation> OperationOf(CallKind kind) {
  switch (kind) {
    case CallKind::kAwaitWrites:
    case CallKind::kAwaitNames:
    case CallKind::kVerdict:
    case CallKind::kRead:
    case CallKind::kWriteDirect:
    case CallKind::kAppend:
    case CallKind::kAssignDescriptions:
      return std::nullopt;
    case CallKind::kSync:
    case CallKind::kSyncVolume:
      return shm::Operation::kSync;
    default:
      return shm::Operation::kOther;
  }
}

}  // namespace

QueuePairUse UseFor(const shm::Call& call) {
  switch (call.kind) {
    case CallKind::kLock:
    case CallKind::kTestLock:
    case CallKind::kReleaseLocks:
    case CallKind::kCancel:
    case CallKind::kAssignDescriptions:
    case CallKind::kAwaitNames:
    case CallKind::kWatch:
    case CallKind::kUnwatch:
    case CallKind::kReport:
    case CallKind::kReportClose:
      return QueuePairUse::kQuick;
    case CallKind::kSyncRange:
      return QueuePairUse::kDevice;
    default:
      return IsForDevice(WaitOf(call)) ? QueuePairUse::kDevice : QueuePairUse::kChange;
  }
}

QueuePair::QueuePair(Connection& connection, uint32_t channel)
    : connection_(&connection),
      submitter_(connection.reader().view(), &connection.commons(), connection.session(), channel),
      predictor_(submitter_, connection.lock_owner(), channel) {
  if (mapping_hooks.copy == nullptr) return;
  submitter_.set_store(
      [](void* owner, NodeId node, uint64_t offset_bytes, std::span<std::byte> bytes) {
        return mapping_hooks.copy(*static_cast<Connection*>(owner), node, offset_bytes, bytes,
                                  shm::Access::kWrite);
      },
      &connection);
}

bool QueuePair::WakeEngine() {
  const bool displaced = submitter_.SharesProcessor(ThisProcessor());
  if (!submitter_.MustWakeEngine()) return displaced;
  connection_->Wake(submitter_.poller());
  return true;
}

Status QueuePair::Sleep(int64_t deadline_ns) {
  return connection_->Sleep(submitter_.futex_word(), 1, deadline_ns);
}

template <typename Ready>
bool QueuePair::SpinUntil(Ready ready, int64_t spin_ns) {
  constexpr int kSpinsPerClockRead = 32;
  int64_t deadline_ns = 0;
  for (int spins = 1; !ready(); ++spins) {
    CpuRelax();
    if (spins % kSpinsPerClockRead != 0) continue;
    const int64_t now_ns = MonotonicNs();
    if (deadline_ns == 0) deadline_ns = now_ns + spin_ns;
    if (now_ns >= deadline_ns) return false;
  }
  return true;
}

template <typename Ready>
Status QueuePair::SleepUntil(Ready ready) {
  while (!ready()) {
    WakeEngine();
    if (Doze(ready).code() == EIO) return Status(EIO);
  }
  return {};
}

bool QueuePair::SleepsAtOnce(WaitsFor whom) {
  const bool shares = submitter_.SharesProcessor(ThisProcessor());
  // The poller needs its processor for other callers, or to spin through a bare transfer.
  if (!submitter_.Follows()) return shares;
  // After a pause a sleep costs more, since the thread would wake on a processor that lies idle.
  if (!submitter_.TakesTurns()) return false;
  if (whom != WaitsFor::kFlush) return shares;
  return synced_growth_ && device_limit_.usual_ns() > kLongDeviceWaitNs;
}

// The read must get ahead of the poller's write, so that it ends while the drive's processor is
// idle.
void QueuePair::DriftToDrive() {
  if (!submitter_.Follows() || !DeviceReader::IsTimeToSleep(connection_->reader().view())) return;
  if (DeviceReader* const device = connection_->device()) device->SleepInRead();
}

template <typename Ready>
Status QueuePair::AwaitDevice(Ready ready, WaitsFor whom) {
  const bool displaced = WakeEngine();
  const bool sleeps = SleepsAtOnce(whom);
  const int64_t start_ns = MonotonicNs();
  if (!sleeps && whom == WaitsFor::kFlush) DriftToDrive();
  if (!displaced && !sleeps && SpinUntil(ready, kDeviceSpinNs)) return {};
  const int64_t limit_ns = device_limit_.ns() * (submitter_.TakesTurns() ? kTurnsLimits : 1);
  if (!sleeps) for_device_.YieldUntil(ready, start_ns + limit_ns);
  TRY(SleepUntil(ready));
  device_limit_.Note(MonotonicNs() - start_ns);
  return {};
}

template <typename Ready>
Status QueuePair::Await(Ready ready, WaitsFor whom) {
  if (IsForDevice(whom)) return AwaitDevice(ready, whom);
  if (!WakeEngine() && SpinUntil(ready, kEngineSpinNs)) return {};
  // Unless the cache has it, a large read is long, and the poller reads ahead meanwhile.
  for_engine_.YieldUntil(
      ready, whom == WaitsFor::kLargeRead ? MonotonicNs() + kLargeReadYieldNs : INT64_MAX);
  return SleepUntil(ready);
}

[[gnu::noinline]] std::byte* QueuePair::WaitForRoom(size_t payload_bytes) {
  std::byte* payload = nullptr;
  const auto reserved = [&] {
    return (payload = submitter_.Reserve(submitter_.poller(), payload_bytes)) != nullptr;
  };
  return Await(reserved, WaitsFor::kEngine).ok() ? payload : nullptr;
}

// A writer that outruns the poller would fill its ring, and then feel each of the poller's pauses.
// So it slows down sooner, and the rest of the ring takes up the pauses. The further ahead it is
// the longer it waits, which spreads the wait evenly over its writes.
[[gnu::noinline]] void QueuePair::KeepPace(size_t payload_bytes) {
  constexpr int64_t kMaxNsPerPage = 1000;
  if (WakeEngine()) return;
  const uint64_t usual = UsualBacklog(payload_bytes);
  const uint64_t max_ns = kMaxNsPerPage * (payload_bytes / kPageBytes);
  const auto pause_ns = [&] {
    return static_cast<int64_t>(max_ns * submitter_.BacklogOver(usual) / (shm::kRingBytes - usual));
  };
  for (const int64_t start_ns = MonotonicNs(); MonotonicNs() - start_ns < pause_ns();) CpuRelax();
}

void QueuePair::Drain() {
  for (PollerId poller = 0; poller < connection_->reader().view().sharding().pollers(); ++poller) {
    submitter_.Select(poller);
    if (submitter_.Drained()) continue;
    (void)Await([this] { return submitter_.Drained(); }, WaitsFor::kEngine);
  }
}

void QueuePair::Recover() {
  submitter_.DropUnpublished();
  // Abandoned calls must not pile up, since the engine takes too many for garbage.
  Drain();
  shm::Channel::Storing& storing = submitter_.channel().storing;
  if (storing.node == 0) return;
  (void)Call({.node = std::bit_cast<NodeId>(storing.node.get()),
              .offset_bytes = storing.begin_bytes,
              .call = {.kind = CallKind::kAwaitWrites,
                       .flags = shm::kCallAbandoned,
                       .length_bytes = storing.end_bytes - storing.begin_bytes}});
  storing.node = 0;
}

Result<uint32_t> QueuePair::Send(const OutgoingCall& outgoing) {
  if (!connection_->alive() ||
      Reserve(submitter_.PollerForCall(outgoing.call.kind, outgoing.node),
              shm::Submitter::CallBytes(outgoing.name, outgoing.other_name)) == nullptr) {
    return Status(EIO);
  }
  const shm::Descriptor descriptor = {.node = outgoing.node,
                                      .offset_bytes = outgoing.offset_bytes,
                                      .time_ns = FileTimeNs(),
                                      .description = outgoing.description,
                                      .description_serial = outgoing.description_serial};
  return submitter_.PublishCall(descriptor, outgoing.call, outgoing.name, outgoing.other_name);
}

Result<shm::Reply> QueuePair::AwaitReply(uint16_t slot, uint32_t serial, WaitsFor whom) {
  TRY(Await([&] { return submitter_.Answered(slot, serial); }, whom));
  const shm::Reply reply = submitter_.channel().slots[slot].reply;
  if (reply.error != 0) return Status(reply.error);
  return reply;
}

[[gnu::noinline]] Result<shm::Reply> QueuePair::Call(OutgoingCall outgoing) {
  std::optional<Meter> meter;
  if (const auto operation = OperationOf(outgoing.call.kind)) {
    meter.emplace(connection_->session().activity, *operation);
  }
  const WaitsFor whom = WaitOf(outgoing.call);
  const bool blocks = IsForDevice(whom);
  if (blocks) outgoing.call.flags |= shm::kCallBlocks;
  TRY_ASSIGN(const uint32_t serial, Send(outgoing));
  Result<shm::Reply> reply = AwaitReply(outgoing.call.slot, serial, whom);
  if (blocks)
    synced_growth_ = outgoing.call.kind == CallKind::kSync && reply.ok() && reply->value != 0;
  return reply;
}

Result<shm::Reply> QueuePair::Change(const OutgoingCall& outgoing, shm::Predictor::Target subject) {
  if (outgoing.call.kind == CallKind::kMake) {
    subject.node = predictor_.NextSpare();
    if (subject.node.inode == 0) return Call(outgoing);
    connection_->session().references[outgoing.call.reference].Hold(subject.node);
  }
  const size_t bytes = shm::Submitter::CallBytes(outgoing.name, outgoing.other_name);
  if (!connection_->alive() || Reserve(kFirstPoller, bytes) == nullptr) return Status(EIO);
  const auto sent = predictor_.Predict({.node = outgoing.node, .time_ns = FileTimeNs()},
                                       outgoing.call, outgoing.name, outgoing.other_name, subject);
  if (!sent) return Call(outgoing);
  Meter::CountUntimed(connection_->session().activity, shm::Operation::kOther);
  if (!sent->certain) return AwaitReply(shm::kPredictionSlot, sent->serial, WaitsFor::kEngine);
  if (sent->filling) WakeEngine();
  return shm::Reply{.node = subject.node};
}

// A queue pair that this thread left behind by jumping out of a signal handler. A call that is
// still running would be further up the stack, and its lease would be intact.
QueuePairPool::Slot* QueuePairPool::FindAbandoned(uintptr_t depth) {
  stack_t handler_stack = {};
  Kernel(SYS_sigaltstack, nullptr, &handler_stack);
  const bool same_stack = (handler_stack.ss_flags & SS_ONSTACK) == 0;
  // Less than the frame that the kernel pushes for a handler.
  constexpr uintptr_t kSlackBytes = 768;
  for (size_t index = 0; index < slots_.room(); ++index) {
    Slot& slot = slots_[index];
    if (!slot.made || slot.holder != Holder()) continue;
    Slot* leased = &slot;
    if (slot.lease != nullptr && !shm::GuardedCopy(&leased, slot.lease, sizeof(uintptr_t)))
      leased = nullptr;
    if (leased != &slot || (same_stack && slot.depth <= depth + kSlackBytes)) return &slot;
  }
  return nullptr;
}

QueuePairPool::Slot* QueuePairPool::TakeFree(Connection& connection, QueuePairUse use) {
  shm::SessionMemory& session = connection.session();
  // It could keep the first few for ever.
  if (use == QueuePairUse::kQueue && !slots_.MakeRoom(shm::kMaxChannels - 1).ok()) return nullptr;
  for (uint32_t index = 0; index < static_cast<uint32_t>(use) && slots_.MakeRoom(index).ok();
       ++index) {
    Slot& slot = slots_[index];
    if (slot.holder.load(std::memory_order_relaxed) != 0 || !TryTake(slot)) continue;
    if (!slot.made) {
      shm::SessionMemory::Raise(session.channel_count, index + 1);
      new (&slot.queue_pair) QueuePair(connection, index);
      slot.index = index;
      slot.made = true;
    }
    return &slot;
  }
  return nullptr;
}

[[gnu::noinline]] QueuePairPool::Slot& QueuePairPool::TakeAnother(Connection& connection,
                                                                  QueuePairUse use,
                                                                  uintptr_t depth) {
  while (true) {
    if (Slot* slot = TakeFree(connection, use)) {
      ThisThread(favourite) = slot->index;
      return *slot;
    }
    if (Slot* slot = FindAbandoned(depth)) {
      slot->depth = depth;
      slot->lease = nullptr;
      ThisThread(favourite) = slot->index;
      slot->queue_pair.Recover();
      return *slot;
    }
    const timespec pause = ToTimespec(100 * kMicrosecondNs);
    Kernel(SYS_nanosleep, &pause, nullptr);
  }
}

void QueuePairPool::Reset() {
  for (size_t index = 0; index < slots_.room(); ++index) {
    Slot& slot = slots_[index];
    if (!slot.made && slot.holder == 0) break;
    slot.made = false;
    slot.lease = nullptr;
    slot.holder = 0;
  }
  ThisThread(favourite) = 0;
}

}  // namespace evfs::client
