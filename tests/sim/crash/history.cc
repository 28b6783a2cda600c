#include "tests/sim/crash/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

namespace evfs::crash {
namespace {

using shm::CallKind;

OpNumber LatestUpTo(const std::vector<OpNumber>& ops, OpNumber limit) {
  const auto after = std::ranges::upper_bound(ops, limit);
  return after == ops.begin() ? 0 : *std::prev(after);
}

// The entries that were current at some time from the end of `floor` to the end of `ceiling`.
template <typename Entry>
std::span<const Entry> Window(const std::vector<Entry>& entries, OpNumber floor, OpNumber ceiling) {
  auto first = std::ranges::upper_bound(entries, floor, {}, &Entry::op);
  if (first != entries.begin()) --first;
  return {first, std::max(first, std::ranges::upper_bound(entries, ceiling, {}, &Entry::op))};
}

std::string TextOf(SimClient& client, shm::NodeId node, uint32_t mode) {
  if (S_ISLNK(mode)) {
    std::array<char, shm::kMaxSymlinkBytes> target;
    size_t length = 0;
    client.reader().OwnText(node, target, length);
    return {target.data(), length};
  }
  SimClient::Call call = SimClient::On(node, CallKind::kGetXattr, 0, kPageBytes);
  call.name = kXattrName;
  const Result<shm::Reply> reply = client.Ask(call);
  return {reinterpret_cast<const char*>(client.buffer()), reply.ok() ? reply->value : 0};
}

void Walk(SimClient& client, shm::NodeId directory, const std::string& prefix, Names& names) {
  for (const auto& [name, node] : client.List(directory)) {
    const uint32_t mode = client.Stat(node).mode;
    names[prefix + name] = {node, mode, TextOf(client, node, mode)};
    if (S_ISDIR(mode)) Walk(client, node, prefix + name + "/", names);
  }
}

std::string Show(const Names& names) {
  std::string text;
  for (const auto& [path, node] : names)
    text += fmt::format(" {}={}:{:o}", path, node.id.inode, node.mode);
  return text;
}

std::string JudgeLinkCounts(SimClient& client, const Names& names) {
  for (const auto& [path, node] : names) {
    uint32_t links = S_ISDIR(node.mode) ? 1 : 0;
    for (const auto& [other_path, other] : names) {
      const bool child = other_path.starts_with(path + "/") && other_path.rfind('/') == path.size();
      links += other.id == node.id || (child && S_ISDIR(other.mode));
    }
    if (client.Stat(node.id).links != links)
      return fmt::format("{} should have {} links", path, links);
  }
  return "";
}

// Whether every byte is from one of the writes. They can meet anywhere, since a replay lays the
// synced ranges of a page over whatever reached its place later.
bool Matches(std::string_view bytes, Range range, const std::set<WriteId>& ids) {
  if (std::ranges::any_of(ids, [&](WriteId id) { return bytes == Pattern(id, range); }))
    return true;
  if (range.size() == 1 || ids.size() < 2) return false;
  const size_t half = range.size() / 2;
  return Matches(bytes.substr(0, half), {range.begin, range.begin + half}, ids) &&
         Matches(bytes.substr(half), {range.begin + half, range.end}, ids);
}

std::string JudgeBytes(std::string_view bytes, Range range,
                       const std::vector<const Content*>& versions) {
  std::set<uint64_t> edges{range.end};
  for (const Content* version : versions) {
    edges.insert(version->size_bytes());
    const auto& starts = version->starts();
    for (auto it = starts.upper_bound(range.begin); it != starts.end() && it->first < range.end;
         ++it) {
      edges.insert(it->first);
    }
  }
  for (uint64_t at = range.begin; at < range.end;) {
    const Range part{at, *edges.upper_bound(at)};
    std::set<WriteId> ids;
    for (const Content* version : versions) {
      if (at < version->size_bytes()) ids.insert(version->At(at));
    }
    const std::string_view found = bytes.substr(at - range.begin, part.size());
    if (!Matches(found, part, ids)) {
      return fmt::format("bytes {} to {} are {}from none of the writes {}", part.begin, part.end,
                         found == Pattern(0, part) ? "zeroes, " : "", fmt::join(ids, ", "));
    }
    at = part.end;
  }
  return "";
}

// Holes are not read, which keeps a crash state cheap, and tests SEEK_DATA as well.
std::string JudgeContent(SimClient& client, shm::NodeId file,
                         const std::vector<const Content*>& versions, bool live) {
  const uint64_t size_bytes = client.Stat(file).size_bytes;
  if (std::ranges::none_of(versions,
                           [&](const Content* any) { return any->size_bytes() == size_bytes; })) {
    return fmt::format("the size is {}, and was last {}", size_bytes,
                       versions.back()->size_bytes());
  }
  for (uint64_t at = 0; at < size_bytes;) {
    const Result<shm::Reply> data =
        client.Ask(SimClient::On(file, CallKind::kSeek, at, 0, SEEK_DATA));
    const bool hole = !data.ok() || data->value > at;
    uint64_t end = data.ok() ? data->value : size_bytes;
    if (!hole) end = client.Ask(SimClient::On(file, CallKind::kSeek, at, 0, SEEK_HOLE))->value;
    const Range range{at, std::min(end, at + kMaxPatternBytes)};
    Result<std::string> read = std::string();
    if (!hole) {
      read = live ? client.Read(file, at, range.size())
                  : client.ReadDirect(file, at, RoundUp(range.size(), kPageBytes));
      if (!read.ok() || read->size() != range.size()) return fmt::format("cannot read at {}", at);
    }
    std::string wrong = JudgeBytes(hole ? Pattern(0, range) : *read, range, versions);
    if (!wrong.empty()) return wrong;
    at = range.end;
  }
  return "";
}

}  // namespace

void History::SetNames(OpNumber op, Names names) { states_.push_back({op, std::move(names)}); }

void History::SetContent(OpNumber op, shm::NodeId file, Content content) {
  files_[Key(file)].versions.push_back({op, std::move(content)});
}

void History::TieToNames(shm::NodeId file) {
  const auto found = files_.find(Key(file));
  if (found == files_.end()) return;
  found->second.ties.emplace_back(states_.back().op, found->second.versions.back().op);
}

void History::Promise(OpNumber op, shm::NodeId file) {
  name_promises_.push_back(op);
  if (file.inode == 0) volume_promises_.push_back(op);
  if (const auto found = files_.find(Key(file)); found != files_.end())
    found->second.promises.push_back(op);
}

std::string History::JudgeFiles(SimClient& client, const State& state, Moment moment,
                                bool live) const {
  for (const auto& [path, node] : state.names) {
    if (!S_ISREG(node.mode)) continue;
    const File& file = files_.at(Key(node.id));
    OpNumber floor = std::max(LatestUpTo(file.promises, moment.returned),
                              LatestUpTo(volume_promises_, moment.returned));
    for (const auto& [state_op, version_op] : file.ties) {
      if (state_op <= state.op) floor = std::max(floor, version_op);
    }
    std::vector<const Content*> versions;
    for (const Version& version :
         Window(file.versions, live ? UINT32_MAX : floor, moment.started)) {
      versions.push_back(&version.content);
    }
    const std::string wrong = JudgeContent(client, node.id, versions, live);
    if (!wrong.empty())
      return fmt::format("{} (inode {}, durable since {}): {}", path, node.id.inode, floor, wrong);
  }
  return JudgeLinkCounts(client, state.names);
}

std::string History::Judge(SimClient& client, Moment moment) const {
  Names found;
  Walk(client, shm::kRoot, "", found);
  const OpNumber floor = LatestUpTo(name_promises_, moment.returned);
  // The names may have been like this more than once. The earliest time promises the least.
  for (const State& state : Window(states_, floor, moment.started)) {
    if (state.names == found) return JudgeFiles(client, state, moment, false);
  }
  return fmt::format("since operation {} the names were never{}", floor, Show(found));
}

std::string History::JudgeLive(SimClient& client) const {
  Names found;
  Walk(client, shm::kRoot, "", found);
  if (found != names()) return fmt::format("the names are{} and not{}", Show(found), Show(names()));
  return JudgeFiles(client, states_.back(), {UINT32_MAX, UINT32_MAX}, true);
}

}  // namespace evfs::crash
