#include "evfs/engine/pacer.h"

#include <sched.h>

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/base/cpu.h"
#include "evfs/base/scheduling.h"

namespace evfs::engine {
namespace {

// A prediction counts as a write of this much.
constexpr int64_t kPredictionBytes = 4 * kKiB;
// Beside a quicker answer, as from persistent memory, changing threads on one processor would show.
constexpr int64_t kSlowWaitNs = 20 * kMicrosecondNs;
// Another poller that has asked for something, such as a commit, is likely to ask again.
constexpr int64_t kMessageSpinNs = 100 * kMicrosecondNs;
// Yielding to a caller costs a third of a sleep and a wake-up.
constexpr int64_t kTurnNs = 100 * kMicrosecondNs;
// A futex cannot wait for the device too.
constexpr int64_t kDeviceCheckNs = 100 * kMicrosecondNs;
constexpr int64_t kSocketCheckNs = 100 * kMicrosecondNs;
// On its caller's processor, a check is in the caller's way.
constexpr int64_t kFollowerSocketCheckNs = kMillisecondNs;
// Each look at a ring takes cache lines away from its writer, so small writes are taken in batches.
constexpr int64_t kGatherNs = 10 * kMicrosecondNs;
constexpr uint64_t kGatheredBytes = 32 * kKiB;

}  // namespace

Pacer::Pacer(Engine& engine, Listener* listener, Device& device, Driver& driver,
             std::optional<int64_t> spin_ns)
    : poller_(engine.poller(id_)),
      view_(engine.volume().view),
      doorbell_(engine.volume().commons.doorbells[id_]),
      listener_(listener),
      maintenance_(listener != nullptr ? &engine.maintenance() : nullptr),
      device_(device),
      driver_(driver),
      spin_ns_(spin_ns),
      follower_(view_.header().device.far_processors),
      counted_ns_(MonotonicNs()) {
  SetTimeSlice(/*shortest=*/true);
  mailbox_.SetWaker([listener, &doorbell = doorbell_] {
    listener != nullptr ? listener->Wake() : shm::WakeByDoorbell(doorbell);
  });
}

// All that needs no round. Gives whether there was anything.
bool Pacer::RunTasks() {
  const Mailbox::Delivery delivery = mailbox_.Deliver();
  got_message_ |= delivery.urgent;
  bool ran = RunScheduled() || delivery.any;
  bool polled = device_.Poll();
  if (maintenance_ != nullptr) polled |= maintenance_->Poll();
  ran |= RunScheduled();
  mailbox_.Send();
  ran_tasks_ |= ran;
  return ran || polled;
}

// The doorbell is read here alone, or every call would have to fetch it back from the poller. If it
// has rung since, the call may be one that is already served, or one that the round has missed.
void Pacer::LetWritesGather() {
  const uint32_t count = std::exchange(doorbell_count_, doorbell_.Count());
  const int64_t end_ns = (counted_ns_ = MonotonicNs()) + kGatherNs;
  while (doorbell_.Count() == count && !RunTasks() && (counted_ns_ = MonotonicNs()) < end_ns)
    CpuRelax();
}

void Pacer::Yield(int64_t now_ns) {
  sched_yield();
  yield_pace_.Note(now_ns, counted_ns_ = MonotonicNs());
}

void Pacer::AnnounceSleep() {
  if (device_.in_flight() == 0 || !TakesTurns()) SetTimeSlice(/*shortest=*/true);
  follower_.Follow();
  view_.header().pollers[id_].cpu = sched_getcpu();
  if (listener_ == nullptr) doorbell_count_ = doorbell_.Count();
  if (++sleeps_ == 0) ++sleeps_;
  mailbox_.AnnounceSleep();
  shm::AnnounceSleep(view_, id_, sleeps_);
  announced_ = true;
}

void Pacer::NoteSocketCheck(int64_t now_ns) {
  next_socket_check_ns_ = now_ns + (Follows() ? kFollowerSocketCheckNs : kSocketCheckNs);
}

void Pacer::Sleep(int64_t now_ns) {
  poller_.NoteSleep();
  const int64_t due_ns = std::min(
      poller_.next_tick_ns(), maintenance_ != nullptr ? maintenance_->rest_end_ns() : INT64_MAX);
  const int64_t sleep_ns = std::clamp<int64_t>(due_ns - now_ns, 0, fs::kUpkeepIntervalNs);
  if (listener_ != nullptr) {
    listener_->Poll(DivideUp(sleep_ns, kMillisecondNs));
  } else {
    shm::SleepOnDoorbell(doorbell_, doorbell_count_,
                         device_.in_flight() != 0 ? std::min(sleep_ns, kDeviceCheckNs) : sleep_ns);
  }
  counted_ns_ = MonotonicNs();
  slept_ns_ = counted_ns_ - now_ns;
  NoteSocketCheck(counted_ns_);
  follower_.NoteWake(counted_ns_);
}

// A thread on this processor cannot go on until the poller sleeps or yields.
bool Pacer::ShouldSpin(const Rounds::Work& work, int64_t start_ns, int64_t now_ns) {
  Rounds::Answers answers = poller_.TakeAnswers();
  answers.waited &= now_ns - (work.calls != 0 ? start_ns : called_ns_) >= kSlowWaitNs;
  follower_.Note(work, answers, now_ns);
  if (answers.count != 0) caller_blocked_ = false;
  if (answers.mapped) visit_expected_ns_ = now_ns + kSocketCheckNs;
  if (spin_ns_) {
    if (answers.count + work.calls + work.writes != 0 || std::exchange(got_message_, false)) {
      used_ns_ = now_ns;
    }
    return now_ns - used_ns_ < *spin_ns_;
  }
  if (answers.count != 0 && std::exchange(awaited_device_, false)) {
    device_limit_.Note(now_ns - called_ns_);
  }
  if (work.calls != 0) call_credit_.NoteCall(start_ns);
  if (answers.count != 0) call_credit_.NoteAnswers(answers.count, now_ns);
  if (answers.waited && follower_.has_leader()) {
    calls_until_ns_ = 0;
  } else if (answers.afar) {
    calls_until_ns_ = now_ns + call_credit_.ns();
  }
  if (answers.count != 0) turns_until_ns_ = TakesTurns() ? now_ns + kTurnNs : 0;
  shm::ViewHeader::Poller& shown = view_.header().pollers[id_];
  if (shown.follows != Follows()) shown.follows = Follows();
  if (const bool does = Follows() && now_ns < turns_until_ns_; shown.takes_turns != does)
    shown.takes_turns = does;
  if (work.calls != 0 || got_message_) called_ns_ = now_ns;
  if (std::exchange(got_message_, false)) {
    calls_until_ns_ = std::max(calls_until_ns_, now_ns + kMessageSpinNs);
  }
  const int64_t slept_ns = std::exchange(slept_ns_, 0);
  if (work.from_afar) {
    const int64_t bytes =
        work.written_bytes + work.writes * kCacheLineBytes + work.predictions * kPredictionBytes;
    stream_credit_.NoteWrites(bytes, slept_ns, now_ns);
  }
  if (stream_credit_.Lasts(now_ns)) return true;
  if (now_ns < turns_until_ns_ && device_.in_flight() == 0) {
    SetTimeSlice(/*shortest=*/false);
    Yield(now_ns);
    return true;
  }
  if (mailbox_.questions() != 0) return now_ns - called_ns_ < kLongestSpinNs;
  if (device_.in_flight() == 0 || now_ns - called_ns_ > kLongestSpinNs)
    return now_ns < calls_until_ns_;
  awaited_device_ = true;
  if (Crowded(now_ns)) return false;
  // Only the first poller can sleep until the device answers, and with a queue that is soon.
  if (listener_ == nullptr || device_.in_flight() > 1) return true;
  return !SleepsForDevice() && now_ns - called_ns_ < device_limit_.ns();
}

// The rest of a step takes several times as long as an empty round, and a call would wait for it.
Rounds::Work Pacer::PollRings() {
  constexpr int kRoundsForCall = 8;
  int rounds = counted_ns_ < calls_until_ns_ && in_flight_ == 0 ? kRoundsForCall : 1;
  Rounds::Work work = poller_.Poll();
  while (work.calls + work.writes == 0 && --rounds != 0) work = poller_.Poll();
  return work;
}

void Pacer::Step() {
  shm::Cell<int32_t>& cpu = view_.header().pollers[id_].cpu;
  if (const int32_t here = sched_getcpu(); here != cpu) cpu = here;
  const int64_t start_ns = counted_ns_;
  const Rounds::Work work = PollRings();
  if (work.calls != 0) {
    caller_blocked_ = work.caller_blocked;
    caller_flushes_ = work.caller_flushes;
  }
  if (listener_ != nullptr) device_.SetMayWait(SleepsForDevice() && mailbox_.pollers() == 1);
  const bool device_busy = RunTasks();
  const int64_t now_ns = MonotonicNs();
  if (std::exchange(ran_tasks_, false) || work.calls + work.writes != 0 ||
      device_.in_flight() > in_flight_) {
    poller_.NoteBusy(now_ns - counted_ns_);
  }
  poller_.NoteTurn(now_ns - std::exchange(counted_ns_, now_ns));
  in_flight_ = device_.in_flight();
  poller_.Tick(now_ns);

  if (work.calls + work.writes != 0 || device_busy) yield_pace_.Postpone(now_ns);
  // The kernel does flushes and ends writes in threads of its own, which may be on this processor.
  // So may another poller, or a program that a chore must not keep waiting.
  if (HasChores() || (yield_pace_.due(now_ns) && !Crowded(now_ns) &&
                      (device_.in_flight() != 0 || mailbox_.pollers() > 1))) {
    Yield(now_ns);
  }
  const bool busy = ShouldSpin(work, start_ns, now_ns) || work.calls_left || device_busy ||
                    poller_.owes_round() || HasChores() || RunTasks() ||
                    mailbox_.has_undelivered() || !driver_.idle();
  if (std::exchange(announced_, false)) {
    if (!busy) Sleep(now_ns);
    shm::AnnounceAwake(view_, id_);
    mailbox_.AnnounceAwake();
  } else if (!busy) {
    AnnounceSleep();
  } else if (listener_ != nullptr &&
             (now_ns >= next_socket_check_ns_ || now_ns < visit_expected_ns_)) {
    NoteSocketCheck(now_ns);
    listener_->Poll(0);
  } else if (work.writes != 0 && work.calls == 0 && !work.calls_left &&
             work.written_bytes < kGatheredBytes) {
    LetWritesGather();
  }
}

}  // namespace evfs::engine
