#include "evfs/shm/predictor.h"

#include <algorithm>
#include <bit>

namespace evfs::shm {
namespace {

// Well before a thread runs out of spare files, or forgets its pending changes.
constexpr uint64_t kFillingPredictions = 32;
constexpr uint32_t kMaxLookups = 256;

}  // namespace

std::optional<Predictor::Target> Predictor::Recall(NameClaim::Token token, NodeId directory,
                                                   std::string_view name) const {
  if (!NameClaim::SameChannel(token, NameClaim::TokenOf(lock_owner_, channel_, 0))) {
    return std::nullopt;
  }
  const Change& change = changes_[NameClaim::SerialOf(token) % kRemembered];
  if (change.token != token || std::bit_cast<NodeId>(change.directory) != directory ||
      name != std::string_view(change.name, change.name_bytes)) {
    return std::nullopt;
  }
  return Target{std::bit_cast<NodeId>(change.node), change.mode, change.uid, change.gid};
}

std::optional<Predictor::Target> Predictor::Find(NodeId directory, std::string_view name) const {
  return Recall(submitter_.reader().commons().claim(directory.inode, name).Read(), directory, name);
}

NodeId Predictor::NextSpare() {
  const Channel::Spares& spares = submitter_.channel().spares;
  const uint64_t end = spares.end.load(std::memory_order_acquire);
  next_spare_ = std::max<uint64_t>(next_spare_, spares.begin);
  if (next_spare_ >= end) return {};
  return std::bit_cast<NodeId>(spares.nodes[next_spare_ % Channel::Spares::kMax].get());
}

// False unless the name leads to `before`. A token that is left behind only makes others ask.
bool Predictor::Claim(NodeId directory, std::string_view name, NodeId before, const Target& after,
                      Claimed& claimed) {
  const Reader& reader = submitter_.reader();
  NameClaim& claim = reader.commons().claim(directory.inode, name);
  const NameClaim::Token seen = claim.Read();
  if (seen != 0) {
    const std::optional<Target> own = Recall(seen, directory, name);
    if (!own || own->node != before) return false;
  }
  Change& change = changes_[++serial_ % kRemembered];
  change.token = 0;
  claimed = {&claim, NameClaim::TokenOf(lock_owner_, channel_, serial_)};
  if (!claim.Replace(seen, claimed.token)) return false;

  NodeId found = before;
  if (seen == 0) {
    // The engine may be changing a name in the same bucket, but never for long.
    Answer answer = Answer::kRetry;
    for (uint32_t tries = 0; answer == Answer::kRetry && tries < kMaxLookups; ++tries) {
      answer = reader.Lookup(directory, name, found);
    }
    if (answer != (before.inode != 0 ? Answer::kFound : Answer::kMissing)) return false;
  }
  const Inode& parent = reader.view().inode(directory.inode);
  if (found != before || !S_ISDIR(parent.mode) || parent.links == 0 ||
      parent.generation != directory.generation) {
    return false;
  }
  change.directory = std::bit_cast<uint64_t>(directory);
  change.node = std::bit_cast<uint64_t>(after.node);
  change.mode = after.mode;
  change.uid = after.uid;
  change.gid = after.gid;
  change.name_bytes = name.size() <= sizeof(change.name) ? name.copy(change.name, name.size()) : 0;
  return true;
}

std::optional<Predictor::Sent> Predictor::Predict(const Descriptor& descriptor, Call call,
                                                  std::string_view name,
                                                  std::string_view other_name,
                                                  const Target& subject) {
  const Reader& reader = submitter_.reader();
  // Pairs with fs::PredictionGate: directories and spares are at least as new as this epoch.
  const std::atomic<uint32_t>& epoch = reader.view().header().prediction_epoch;
  const uint32_t seen_epoch = epoch.load(std::memory_order_acquire);
  const bool makes = call.kind == CallKind::kMake;
  const bool renames = call.kind == CallKind::kRename;
  // The commit that follows the removal of a synced file must start at once.
  if (seen_epoch % 2 == 0 || S_ISDIR(subject.mode) ||
      !reader.view().inode(subject.node.inode).never_synced ||
      (makes && subject.node != NextSpare())) {
    return std::nullopt;
  }

  Claimed first;
  Claimed second;
  if (!Claim(descriptor.node, name, makes ? NodeId{} : subject.node, makes ? subject : Target{},
             first) ||
      (renames && !Claim(call.other, other_name, {}, subject, second))) {
    return std::nullopt;
  }
  if (makes) {
    call.other = subject.node;
    ++next_spare_;
  }
  call.slot = kPredictionSlot;
  call.claim = first.token;
  uint64_t count = 0;
  Sent sent{submitter_.PublishPrediction(descriptor, call, name, other_name, count)};
  Commons& commons = reader.commons();
  commons.mark(kNamesLane, descriptor.node.inode).Raise(count);
  commons.mark(kNamesLane, subject.node.inode).Raise(count);
  if (renames) commons.mark(kNamesLane, call.other.inode).Raise(count);

  const uint64_t pending =
      (count - std::min(count, reader.Watermark(kNamesLane))) / Commons::Counter::kStep;
  sent.filling = pending >= kFillingPredictions;
  sent.certain = first.claim->Read() == first.token &&
                 (!renames || second.claim->Read() == second.token) && epoch.load() == seen_epoch &&
                 pending <= kMaxPredictions && reader.view().engine_alive();
  if (!sent.certain) return sent;
  for (const NameClaim::Token token : {first.token, second.token}) {
    if (token != 0) changes_[NameClaim::SerialOf(token) % kRemembered].token = token;
  }
  return sent;
}

}  // namespace evfs::shm
