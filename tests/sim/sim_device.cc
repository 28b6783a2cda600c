#include "tests/sim/sim_device.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {
namespace {

constexpr uint64_t kNever = ~uint64_t{0};

// A generator that is cheap to seed. The seed is stirred, or near seeds would start alike.
std::minstd_rand MakeRandom(uint64_t seed) {
  for (int round = 0; round < 2; ++round) seed = (seed ^ seed >> 31) * 0x9e3779b97f4a7c15 + 1;
  return std::minstd_rand(seed >> 32);
}

bool Chance(std::minstd_rand& random, unsigned percent) { return random() % 100 < percent; }

// Lands the start of `page`, its end, or scattered parts of it.
void WriteTorn(SimImage& image, uint64_t number, const SimImage::SharedPage& page,
               size_t tear_bytes, std::minstd_rand& random) {
  static constexpr SimImage::Page kZeroes{};
  const SimImage::Page& fresh = page != nullptr ? *page : kZeroes;
  SimImage::Page torn;
  image.Read(number * kPageBytes, torn);
  const uint64_t shape = random() % 3;
  const size_t cut = random() % kPageBytes;
  for (size_t at = 0; at < kPageBytes; at += tear_bytes) {
    const bool lands = shape == 2 ? Chance(random, 50) : (at < cut) == (shape == 0);
    if (lands) std::copy_n(&fresh[at], tear_bytes, &torn[at]);
  }
  image.SetPage(number, SimImage::Share(torn));
}

}  // namespace

SimDevice::SimDevice(SimImage image, uint64_t seed)
    : visible_(image), durable_(std::move(image)), random_(MakeRandom(seed)) {}

SimImage SimDevice::CrashImage(uint64_t seed, size_t tear_bytes) const {
  EVFS_CHECK(tear_bytes > 0 && kPageBytes % tear_bytes == 0);
  std::minstd_rand random = MakeRandom(seed);
  // The odds differ from image to image, so that "nearly all" and "nearly none" both occur.
  const unsigned land_percent = std::array{10U, 50U, 50U, 90U, 100U}[random() % 5];
  const unsigned tear_percent = std::array{0U, 10U, 50U, 90U}[random() % 4];
  SimImage image = durable_;
  std::vector<const Version*> landed;
  for (const auto& [number, versions] : unflushed_) {
    landed.clear();
    for (const Version& version : versions) {
      if (Chance(random, land_percent)) landed.push_back(&version);
    }
    std::shuffle(landed.begin(), landed.end(), random);
    for (const Version* version : landed) {
      if (Chance(random, tear_percent)) {
        WriteTorn(image, number, version->page, tear_bytes, random);
      } else {
        image.SetPage(number, version->page);
      }
    }
  }
  return image;
}

void SimDevice::FlipBit(uint64_t offset_bytes, unsigned bit) {
  visible_.FlipBit(offset_bytes, bit);
  durable_.FlipBit(offset_bytes, bit);
}

Task<Status> SimDevice::Submit(SimOp op, uint64_t offset_bytes, std::span<const iovec> buffers) {
  EVFS_CHECK(IsValidTransfer(offset_bytes, buffers, size_bytes()));
  EVFS_CHECK(op != SimOp::kFlush || ThisPoller() == kFirstPoller);
  if (op != SimOp::kFlush)
    CountTransfer(op == SimOp::kRead ? IoDirection::kRead : IoDirection::kWrite, buffers,
                  *traffic_);
  Pending pending;
  pending.request = {op, offset_bytes, TotalBytes(buffers), counts_[static_cast<size_t>(op)]++};
  pending.buffers = buffers;
  pending.submitted_at = ++clock_;
  if (Chance(random_, 10)) {
    TakeEffect(pending);
    Finish(pending);
  } else {
    pending_[ThisPoller()].push_back(&pending);
  }
  co_return co_await pending.done;
}

bool SimDevice::Poll() {
  std::vector<Pending*>& own = pending_[ThisPoller()];
  if (own.empty()) return false;
  std::swap(own[random_() % own.size()], own.back());
  Pending& pending = *own.back();
  if (pending.took_effect) {
    own.pop_back();
    Finish(pending);
  } else {
    TakeEffect(pending);
  }
  return true;
}

void SimDevice::TakeEffect(Pending& pending) {
  const SimRequest& request = pending.request;
  pending.took_effect = true;
  pending.failed = hooks_.fail && hooks_.fail(request);
  if (request.op == SimOp::kRead) {
    uint64_t at = request.offset_bytes;
    for (const iovec& buffer : pending.buffers) {
      const std::span bytes(static_cast<std::byte*>(buffer.iov_base), buffer.iov_len);
      if (pending.failed) {
        std::ranges::fill(bytes, std::byte{0xee});
      } else {
        visible_.Read(at, bytes);
      }
      at += bytes.size();
    }
    return;
  }
  if (request.op == SimOp::kWrite) {
    ApplyWrite(pending);
  } else if (!hooks_.ignore_flush || !hooks_.ignore_flush(request)) {
    ApplyFlush(pending);
  }
  if (hooks_.on_change) hooks_.on_change(request);
}

void SimDevice::ApplyWrite(const Pending& pending) {
  uint64_t next = pending.request.offset_bytes / kPageBytes;
  ForEachPage(pending.buffers, [&](std::span<const std::byte, kPageBytes> bytes) {
    const uint64_t number = next++;
    if (pending.failed && Chance(random_, 50)) return;
    SimImage::SharedPage page = SimImage::Share(bytes);
    visible_.SetPage(number, page);
    unflushed_[number].push_back({std::move(page), pending.request.index, kNever});
  });
}

void SimDevice::ApplyFlush(const Pending& pending) {
  const SimRequest& request = pending.request;
  for (auto& [number, versions] : unflushed_) {
    if (request.length_bytes != 0 &&
        number * kPageBytes - request.offset_bytes >= request.length_bytes) {
      continue;
    }
    auto saved_end = versions.begin();
    for (auto version = versions.begin(); version != versions.end(); ++version) {
      if (version->finished_at > pending.submitted_at) continue;
      if (pending.failed) {
        version->finished_at = kNever;
      } else {
        durable_.SetPage(number, version->page);
        saved_end = version + 1;
      }
    }
    versions.erase(versions.begin(), saved_end);
  }
  std::erase_if(unflushed_, [](const auto& entry) { return entry.second.empty(); });
}

void SimDevice::Finish(Pending& pending) {
  const SimRequest& request = pending.request;
  if (request.op == SimOp::kWrite) {
    const uint64_t end = (request.offset_bytes + request.length_bytes) / kPageBytes;
    ++clock_;
    for (auto at = unflushed_.lower_bound(request.offset_bytes / kPageBytes);
         at != unflushed_.end() && at->first < end; ++at) {
      for (Version& version : at->second) {
        if (version.write_index == request.index) version.finished_at = clock_;
      }
    }
  }
  pending.done.Set(Status(pending.failed ? EIO : 0));
}

}  // namespace evfs
