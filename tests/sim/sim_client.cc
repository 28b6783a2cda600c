#include "tests/sim/sim_client.h"

#include <dirent.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "evfs/fs/data/cached_writes.h"

namespace evfs {

using shm::CallKind;
using shm::NodeId;

SimClient::SimClient(SimEngine& engine)
    : engine_(engine),
      session_(&engine.Attach()),
      reader_(engine.volume().view, &engine.volume().commons),
      submitter_(engine.volume().view, &engine.volume().commons, session_->shared, 0) {
  shm::SessionMemory::Raise(session_->shared.channel_count, 1);
}

std::byte* SimClient::Reserve(PollerId poller, size_t bytes) {
  std::byte* place = submitter_.Reserve(poller, bytes);
  if (place == nullptr)
    engine_.StepUntil([&] { return (place = submitter_.Reserve(poller, bytes)) != nullptr; });
  return place;
}

SimClient::Call SimClient::On(NodeId node, CallKind kind, uint64_t offset_bytes,
                              uint64_t length_bytes, uint32_t mode) {
  Call call;
  call.descriptor.node = node;
  call.descriptor.offset_bytes = offset_bytes;
  call.call.kind = kind;
  call.call.length_bytes = length_bytes;
  call.call.mode = mode;
  return call;
}

SimClient::Call SimClient::At(std::string_view path, CallKind kind) {
  const size_t slash = path.rfind('/');
  Call call = On(slash == std::string_view::npos ? shm::kRoot : Find(path.substr(0, slash)), kind);
  call.name = path.substr(slash + 1);
  return call;
}

uint32_t SimClient::Submit(Call call) {
  Reserve(submitter_.PollerForCall(call.call.kind, call.descriptor.node),
          shm::Submitter::CallBytes(call.name, call.other_name));
  call.descriptor.time_ns = engine_.now_ns();
  return submitter_.PublishCall(call.descriptor, call.call, call.name, call.other_name);
}

Result<shm::Reply> SimClient::Ask(Call call) {
  const uint32_t serial = Submit(call);
  std::optional<shm::Reply> reply;
  engine_.StepUntil([&] { return (reply = Poll(serial, call.call.slot)).has_value(); });
  if (reply->error != 0) return Status(reply->error);
  return *reply;
}

Result<std::string> SimClient::AskForBytes(Call call) {
  TRY_ASSIGN(const shm::Reply reply, Ask(call));
  return std::string(reinterpret_cast<const char*>(buffer()), reply.value);
}

NodeId SimClient::Find(std::string_view path) {
  NodeId node = shm::kRoot;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (const auto own = predictor_.Find(node, name)) {
      node = own->node;
    } else {
      if (reader_.IsPredicted(node, name)) AwaitNames();
      if (reader_.Lookup(node, name, node) != shm::Answer::kFound) return {};
    }
    if (node.inode == 0) return {};
    path.remove_prefix(std::min(path.size(), name.size() + 1));
  }
  return node;
}

std::map<std::string, NodeId> SimClient::List(NodeId directory) {
  std::map<std::string, NodeId> found;
  for (uint64_t position = 0;;) {
    const Result<shm::Reply> reply = Ask(On(directory, CallKind::kList, position, kPageBytes));
    EVFS_CHECK(reply.ok());
    if (reply->value == 0) return found;
    position = reply->second;
    for (size_t at = 0; at < reply->value;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer() + at);
      at += entry->d_reclen;
      if (!fs::IsValidName(entry->d_name)) continue;
      EVFS_CHECK(reader_.Lookup(directory, entry->d_name, found[entry->d_name]) ==
                 shm::Answer::kFound);
    }
  }
}

shm::Attributes SimClient::Stat(NodeId node) {
  if (reader_.IsPredicted(node.inode)) AwaitNames();
  shm::Attributes attributes;
  if (!reader_.IsCurrent(node.inode)) {
    if (reader_.ReadAttributes(node, attributes) == shm::Answer::kFound &&
        submitter_.Amend(attributes)) {
      ++own_answers_;
      return attributes;
    }
    std::ignore = Do(On(node, CallKind::kAwaitWrites));
  }
  return reader_.ReadAttributes(node, attributes) == shm::Answer::kFound ? attributes
                                                                         : shm::Attributes{};
}

shm::VolumeUsage SimClient::Usage() {
  shm::VolumeUsage usage;
  EVFS_CHECK(Do(On(shm::kRoot, CallKind::kUsage, 0, sizeof(usage))).ok());
  std::memcpy(&usage, buffer(), sizeof(usage));
  return usage;
}

uint32_t SimClient::Hold(NodeId node, uint32_t flags) {
  shm::SessionMemory& shared = session_->shared;
  uint32_t index = 0;
  while (shared.references[index].node().inode != 0) ++index;
  shm::SessionMemory::Raise(shared.reference_count, index + 1);
  shared.references[index].flags = flags;
  shared.references[index].Hold(node);
  return index;
}

std::optional<shm::Predictor::Sent> SimClient::Predict(const Call& call, NodeId subject) {
  const bool makes = call.call.kind == CallKind::kMake;
  if (makes) subject = predictor_.NextSpare();
  if (subject.inode == 0) return std::nullopt;
  Reserve(kFirstPoller, shm::Submitter::CallBytes(call.name, call.other_name));
  const uint32_t mode = makes ? call.call.mode : reader_.view().inode(subject.inode).mode.get();
  return predictor_.Predict({.node = call.descriptor.node, .time_ns = engine_.now_ns()}, call.call,
                            call.name, call.other_name, {subject, mode});
}

Result<shm::Reply> SimClient::AwaitPrediction(const shm::Predictor::Sent& sent) {
  std::optional<shm::Reply> reply;
  engine_.StepUntil([&] { return (reply = Poll(sent.serial, shm::kPredictionSlot)).has_value(); });
  if (reply->error != 0) return Status(reply->error);
  return *reply;
}

Result<shm::Reply> SimClient::Change(Call call, NodeId subject) {
  if (!predicts_) return Ask(call);
  const bool makes = call.call.kind == CallKind::kMake;
  const NodeId spare = predictor_.NextSpare();
  if (makes) {
    call.call.flags = shm::kCallOpen;
    call.call.reference = Hold(spare);
  }
  const auto sent = Predict(call, subject);
  Result<shm::Reply> reply = shm::Reply{.node = spare};
  if (!sent) {
    reply = Ask(call);
  } else if (!sent->certain) {
    reply = AwaitPrediction(*sent);
  }
  if (makes) Release(call.call.reference);
  return reply;
}

void SimClient::StartPredicting() {
  predicts_ = true;
  for (int count = 0; count < 4; ++count) {
    if (Make("warm-up").ok()) std::ignore = Unlink("warm-up");
  }
  AwaitNames();
}

Status SimClient::Unlink(std::string_view path) {
  const NodeId subject = predicts_ ? Find(path) : NodeId{};
  return Change(At(path, CallKind::kUnlink), subject).status();
}

Result<NodeId> SimClient::Make(std::string_view path, uint32_t mode, std::string_view target) {
  Call call = At(path, CallKind::kMake);
  call.call.mode = mode;
  call.other_name = target;
  const bool plain = predicts_ && S_ISREG(mode) && Find(path).inode == 0;
  TRY_ASSIGN(const shm::Reply reply, plain ? Change(call, {}) : Ask(call));
  return reply.node;
}

Status SimClient::Link(std::string_view from, std::string_view to) {
  Call call = At(to, CallKind::kLink);
  call.call.other = Find(from);
  return Do(call);
}

Status SimClient::Rename(std::string_view from, std::string_view to, uint32_t flags) {
  Call call = At(from, CallKind::kRename);
  const Call target = At(to, CallKind::kRename);
  call.call.other = target.descriptor.node;
  call.call.mode = flags;
  call.other_name = target.name;
  const bool plain = predicts_ && flags != RENAME_EXCHANGE && Find(to).inode == 0;
  return plain ? Change(call, Find(from)).status() : Do(call);
}

Status SimClient::Write(NodeId node, uint64_t offset_bytes, std::string_view bytes) {
  const bool append = offset_bytes == fs::Write::kAppend;
  for (size_t done = 0; done < bytes.size(); done += shm::kMaxWriteBytes) {
    const std::string_view piece = bytes.substr(done, shm::kMaxWriteBytes);
    std::memcpy(Reserve(submitter_.PollerForWrite(node), piece.size()), piece.data(), piece.size());
    shm::Descriptor write;
    write.flags = append ? shm::kWriteAppend : 0;
    write.payload_bytes = piece.size();
    write.node = node;
    write.offset_bytes = append ? 0 : offset_bytes + done;
    write.time_ns = engine_.now_ns();
    if (submitter_.PublishWrite(write)) continue;
    ++verdicts_;
    TRY(Do(On(node, CallKind::kVerdict)));
  }
  return {};
}

void SimClient::StoreIn(int memfd) {
  memfd_ = memfd;
  submitter_.set_store(
      [](void* fd, NodeId /*node*/, uint64_t offset_bytes, std::span<std::byte> bytes) {
        return pwrite(*static_cast<int*>(fd), bytes.data(), bytes.size(), offset_bytes) ==
               std::ssize(bytes);
      },
      &memfd_);
}

Result<std::string> SimClient::Read(NodeId node, uint64_t offset_bytes, size_t length_bytes) {
  std::string bytes(length_bytes, '\0');
  const shm::Reader::Copied copied =
      reader_.ReadCached(node.inode, offset_bytes, std::as_writable_bytes(std::span(bytes)));
  if (!copied.complete && copied.bytes == 0 && !reader_.IsCurrent(node.inode)) {
    const auto own =
        submitter_.ReadOwn(node, offset_bytes, std::as_writable_bytes(std::span(bytes)));
    own_answers_ += own.has_value();
    if (own) return bytes.substr(0, *own);
  }
  bytes.resize(copied.bytes);
  for (bool more = !copied.complete; more && bytes.size() < length_bytes;) {
    const size_t wanted = std::min<size_t>(length_bytes - bytes.size(), shm::kMaxTransferBytes);
    TRY_ASSIGN(const std::string piece,
               AskForBytes(On(node, CallKind::kRead, offset_bytes + bytes.size(), wanted)));
    bytes += piece;
    more = piece.size() == wanted;
  }
  return bytes;
}

Status SimClient::WriteDirect(NodeId node, uint64_t offset_bytes, std::string_view bytes) {
  std::memcpy(buffer(), bytes.data(), bytes.size());
  Call call = On(node, CallKind::kWriteDirect, offset_bytes, bytes.size());
  if (offset_bytes == fs::Write::kAppend) call.call.flags = shm::kCallAppend;
  return Do(call);
}

Result<std::string> SimClient::ReadDirect(NodeId node, uint64_t offset_bytes, size_t length_bytes) {
  Call call = On(node, CallKind::kRead, offset_bytes, length_bytes);
  call.call.flags = shm::kCallDirect;
  return AskForBytes(call);
}

}  // namespace evfs
