#include "evfs/bdev/mirror_members.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/base/random.h"
#include "evfs/bdev/device_records.h"

namespace evfs {
namespace {

constexpr uint64_t kMinRegionBytes = 16 * kMiB;
// The first write to a region costs a flush, so one stays unsure for at least this many.
constexpr uint64_t kFlushesToAge = 1024;

Task<Status> Keep(Task<Status> task, Status& outcome) {
  outcome = co_await task;
  co_return Status();
}

}  // namespace

uint64_t MirrorMembers::size_bytes() const {
  uint64_t bytes = label_.region_bytes != 0 ? label_.region_bytes * kMirrorRegions : UINT64_MAX;
  for (const MirrorMember& member : members_) bytes = std::min(bytes, member.device->size_bytes());
  return bytes;
}

void MirrorMembers::Mark(MirrorRegions& regions, Range range) const {
  const uint64_t end = std::min(DivideUp(range.end, label_.region_bytes), kMirrorRegions);
  for (uint64_t at = range.begin / label_.region_bytes; at < end; ++at) regions.set(at);
}

Task<Status> MirrorMembers::Survey(const AgeReader& read_age, bool formatting) {
  for (size_t index = 0; index < size() && !formatting; ++index) {
    CO_TRY_ASSIGN(standing_[index].page, co_await ReadDevicePage((*this)[index], kMirrorPage));
    members_[index].label = MirrorLabel::Decode(standing_[index].page);
  }
  if (!formatting) {
    CO_TRY_ASSIGN(source_, co_await ChooseSource(members_, read_age));
  }
  const std::optional<MirrorLabel>& ours = members_[source_].label;
  label_ =
      ours.value_or(MirrorLabel{.mirror_id = RandomId(), .version = {RandomId(), 0}, .unsure = {}});
  label_.region_bytes = 0;
  label_.region_bytes =
      std::max(RoundUp(DivideUp(size_bytes(), kMirrorRegions), kMiB), kMinRegionBytes);
  for (size_t index = 0; index < size(); ++index) {
    Standing& standing = standing_[index];
    standing.lacks.reset();
    if (index == source_ || formatting) continue;
    const std::optional<MirrorLabel>& theirs = members_[index].label;
    if (ours && theirs && ours->region_bytes == label_.region_bytes &&
        theirs->version.branch == ours->version.branch &&
        theirs->version.flushes + 1 >= ours->version.flushes) {
      standing.lacks = ours->unsure | theirs->unsure;
    } else {
      Mark(standing.lacks, {0, size_bytes()});
      must_fork_ = true;
    }
  }
  co_return Status();
}

Task<Status> MirrorMembers::Begin() {
  if (NextToCopy()) {
    LogAt(must_fork_ ? LogLevel::kWarning : LogLevel::kDebug, "{}", warning());
  }
  // It marks those that are behind before any is written to.
  co_return co_await MarkClean();
}

bool MirrorMembers::Has(size_t index, Range range) const {
  const Standing& standing = standing_[index];
  const uint64_t end = std::min(DivideUp(range.end, label_.region_bytes), kMirrorRegions);
  for (uint64_t at = range.begin / label_.region_bytes; at < end; ++at) {
    if (standing.lacks[at]) return false;
  }
  return !standing.dropped;
}

std::optional<Range> MirrorMembers::NextToCopy() const {
  MirrorRegions lacked;
  for (const Standing& standing : standing_) {
    if (!standing.dropped) lacked |= standing.lacks;
  }
  if (lacked.none()) return std::nullopt;
  uint64_t at = 0;
  while (!lacked[at]) ++at;
  return Range{at * label_.region_bytes, (at + 1) * label_.region_bytes};
}

void MirrorMembers::NoteCopied(Range region) {
  NoteWrite(region);
  const size_t at = region.begin / label_.region_bytes;
  for (Standing& standing : standing_) {
    standing.copied |= standing.lacks[at];
    standing.lacks.reset(at);
  }
}

std::string MirrorMembers::warning() const {
  for (size_t index = 0; index < size(); ++index) {
    const std::string& name = members_[index].name;
    if (!InUse(index)) {
      return fmt::format(
          "the mirror's member {:?} has failed; mend or replace it, and restart the engine", name);
    }
    if (const size_t regions = standing_[index].lacks.count(); regions != 0) {
      return fmt::format("the mirror's member {:?} is being rebuilt from {:?}, with {}M to go",
                         name, members_[source_].name,
                         std::min(regions * label_.region_bytes, size_bytes()) / kMiB);
    }
  }
  return {};
}

Status MirrorMembers::Drop(size_t index, const Status& failure) {
  if (!InUse(index)) return {};
  // The engine that has taken one member over is about to take the others.
  if ((*this)[index].evicted()) return failure;
  if (index == source_) {
    size_t heir = 0;
    const auto is_whole = [](const Standing& other) {
      return !other.dropped && !other.copied && other.lacks.none();
    };
    while (heir < size() && (heir == index || !is_whole(standing_[heir]))) ++heir;
    if (heir == size()) return failure;
    source_ = heir;
  }
  standing_[index].dropped = true;
  must_fork_ = true;
  Log("the mirror goes on without its member {:?}: {}", members_[index].name, failure.message());
  return {};
}

Task<Status> MirrorMembers::OnEach(const std::function<Task<Status>(size_t index)>& step) {
  std::vector<Status> outcomes(size());
  TaskGroup steps;
  for (size_t index = 0; index < size(); ++index) {
    if (InUse(index)) steps.Spawn(Keep(step(index), outcomes[index]));
  }
  co_await steps.WaitForFewerThan(1);
  // What all refuse is no fault of any one.
  bool any_worked = false;
  for (size_t index = 0; index < size(); ++index)
    any_worked |= InUse(index) && outcomes[index].ok();
  if (!any_worked && outcomes[source_].code() == EINVAL) co_return outcomes[source_];
  for (size_t index = size(); index-- != 0;) {
    if (!outcomes[index].ok()) CO_TRY(Drop(index, outcomes[index]));
  }
  co_return Status();
}

bool MirrorMembers::IsUnsure(Range range) const {
  const uint64_t end = std::min(DivideUp(range.end, label_.region_bytes), kMirrorRegions);
  for (uint64_t at = range.begin / label_.region_bytes; at < end; ++at) {
    if (!warned_[at]) return false;
  }
  return true;
}

void MirrorMembers::NoteWrite(Range range) { Mark(written_, range); }

Task<Status> MirrorMembers::Stamp(size_t index, MirrorLabel label) {
  label.Encode(standing_[index].page);
  CO_TRY(co_await WriteDevicePage((*this)[index], kMirrorPage, standing_[index].page));
  co_return co_await (*this)[index].Flush();
}

// Hold `stamping_`.
Task<Status> MirrorMembers::StampAll() {
  if (std::exchange(must_fork_, false)) label_.Fork();
  ++label_.version.flushes;
  label_.state = MirrorLabel::kWhole;
  label_.unsure = written_ | written_before_;
  std::vector<bool> whole;
  for (Standing& standing : standing_) {
    // What was copied counts only once it is flushed, which the next label will show.
    whole.push_back(!std::exchange(standing.copied, false) && standing.lacks.none());
    if (!standing.dropped) label_.unsure |= standing.lacks;
  }
  warned_ &= label_.unsure;
  // The whole ones first, so that no other ever seems newer than they.
  for (const bool wanted : {true, false}) {
    const std::function<Task<Status>(size_t)> stamp = [&](size_t index) {
      return whole[index] == wanted ? Stamp(index, label_) : Finished(Status());
    };
    CO_TRY(co_await OnEach(stamp));
    label_.state = MirrorLabel::kPartial;
  }
  warned_ = label_.unsure;
  co_return Status();
}

Task<Status> MirrorMembers::Flush(const std::function<std::vector<Range>()>& writing) {
  const Mutex::Guard held = co_await stamping_.Lock();
  if (label_.version.flushes % kFlushesToAge == 0) written_before_ = std::exchange(written_, {});
  for (const Range& range : writing()) NoteWrite(range);
  // A member that is dropped during a flush must be known to be behind before that is reported.
  do {
    CO_TRY(co_await StampAll());
  } while (must_fork_);
  co_return Status();
}

Task<Status> MirrorMembers::MarkClean() {
  const std::function<std::vector<Range>()> none = [] { return std::vector<Range>(); };
  CO_TRY(co_await Flush(none));
  if (label_.unsure.none()) co_return Status();
  written_ = written_before_ = {};
  co_return co_await Flush(none);
}

}  // namespace evfs
