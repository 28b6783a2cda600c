#include "evfs/bdev/mirror_label.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/base/random.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/device_records.h"

namespace evfs {
namespace {

constexpr size_t kSlotBytes = kPageBytes / 2;

Status Disagreement(const MirrorMember& first, const MirrorMember& second, std::string_view how) {
  return Fail(ENOTUNIQ,
              "the mirror's members {:?} and {:?} {}; erase the first MiB of the one to give up, "
              "and it is rebuilt from the other",
              first.name, second.name, how);
}

Result<const MirrorMember*> ChooseByLabel(std::span<const MirrorMember> members) {
  const MirrorMember* source = nullptr;
  for (const MirrorMember& member : members) {
    if (!member.label || member.label->state == MirrorLabel::kPartial) continue;
    if (source == nullptr || !source->label->Follows(*member.label)) source = &member;
  }
  for (const MirrorMember& member : members) {
    if (!member.label) continue;
    if (source != nullptr && member.label->mirror_id != source->label->mirror_id) {
      return Disagreement(*source, member, "are of different mirrors");
    }
    if (source != nullptr && source->label->Follows(*member.label)) continue;
    if (member.label->state == MirrorLabel::kPartial) {
      return Fail(
          ENOTUNIQ,
          "the mirror's member {:?} was being rebuilt, and no other is as new as it; put back "
          "the one that it was being rebuilt from",
          member.name);
    }
    return Disagreement(*source, member, "have each been written without the other");
  }
  return source;
}

// The first of those whose volume is newest.
Task<Result<const MirrorMember*>> ChooseByAge(std::vector<const MirrorMember*> candidates,
                                              const AgeReader& read_age) {
  const MirrorMember* source = nullptr;
  VolumeAge newest;
  for (const MirrorMember* member : candidates) {
    const Result<VolumeAge> age = co_await read_age(*member->device);
    if (!age.ok()) {
      co_return Fail(ENOTUNIQ,
                     "the mirror's member {:?} holds no sound volume ({}); check it by itself with "
                     "'evfs fsck', or erase its first MiB to have it rebuilt",
                     member->name, age.status().message());
    }
    if (source != nullptr && age->volume_id != newest.volume_id) {
      co_return Disagreement(*source, *member, "hold different volumes");
    }
    if (source != nullptr && age->commits <= newest.commits) continue;
    if (source != nullptr && source->label) {
      co_return Disagreement(*source, *member, "have each been written without the other");
    }
    source = member;
    newest = *age;
  }
  co_return source;
}

}  // namespace

std::optional<MirrorLabel> MirrorLabel::Decode(const PageBuffer& page) {
  const auto first = UnsealRecord<MirrorLabel>(page.data());
  const auto second = UnsealRecord<MirrorLabel>(page.data() + kSlotBytes);
  return !second || (first && first->version.flushes > second->version.flushes) ? first : second;
}

void MirrorLabel::Encode(const PageBuffer& page) const {
  SealRecord(*this, page.data() + version.flushes % 2 * kSlotBytes);
}

void MirrorLabel::Fork() {
  std::shift_right(forks.begin(), forks.end(), 1);
  forks[0] = version;
  version.branch = RandomId();
}

bool MirrorLabel::Follows(const MirrorLabel& older) const {
  const auto reaches = [&older](Version point) {
    return point.branch == older.version.branch && point.flushes >= older.version.flushes;
  };
  return reaches(version) || std::ranges::any_of(forks, reaches);
}

Task<Result<size_t>> ChooseSource(std::span<const MirrorMember> members,
                                  const AgeReader& read_age) {
  CO_TRY_ASSIGN(const MirrorMember* source, ChooseByLabel(members));
  // The labelled one first, so that it wins a tie.
  std::vector<const MirrorMember*> candidates;
  if (source != nullptr) candidates.push_back(source);
  for (const MirrorMember& member : members) {
    if (member.label) continue;
    CO_TRY_ASSIGN(const PageBuffer first, co_await ReadDevicePage(*member.device, 0));
    if (!IsAllZero(first.bytes())) candidates.push_back(&member);
  }
  if (candidates.size() == 1) source = candidates[0];
  if (candidates.size() > 1) {
    CO_TRY_ASSIGN(source, co_await ChooseByAge(std::move(candidates), read_age));
  }
  co_return source != nullptr ? source - members.data() : 0;
}

}  // namespace evfs
