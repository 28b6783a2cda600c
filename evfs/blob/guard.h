#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "evfs/base/sync.h"
#include "evfs/bdev/device.h"
#include "evfs/blob/guard_log.h"
#include "evfs/blob/metadata_image.h"
#include "evfs/blob/scan.h"
#include "evfs/blob/super_block.h"

namespace evfs::blobstore {

// The device that both drivers put their Blobstore on. Clusters of data pass straight through.
//
// Metadata is read from memory. The write of a metadata page is atomic, and durable when it
// returns, together with its parity. Masks and the super block's clean flag stay in memory, and the
// erasure of a chain page is dropped. After a failure, metadata writes still change the memory, but
// fail and never reach the device.
class Guard final : public Device {
 public:
  // Replaces any store on `device` with an empty one.
  static Task<Result<std::unique_ptr<Guard>>> Format(Device& device);
  // Reads the metadata and repairs it from the log and the parity, in memory: it changes no blob.
  // Only the super block is known to be sound; Scan() judges the rest.
  static Task<Result<std::unique_ptr<Guard>>> Load(Device& device);

  // The same without a claim, so it writes nothing at all.
  static Task<Result<std::unique_ptr<Guard>>> Inspect(Device& device);
  // The same for salvage, on a connected device: it takes the super block from the caller, and
  // reads the pages that should be blank too.
  static Task<Result<std::unique_ptr<Guard>>> LoadAll(Device& device, ConstPage super_page) {
    return Open(device, super_page, Reach::kAllPages);
  }
  static Task<Status> ReadSuperPage(Device& device, Page page);

  Guard(Device& device, uint64_t log_offset_bytes)
      : device_(device), tap_(device), log_(tap_, log_offset_bytes) {}

  const Geometry& geometry() const { return super_.geometry; }
  std::optional<BlobId> super_blob() const { return super_.super_blob; }
  Tap& tap() { return tap_; }
  const MetadataImage& image() const { return image_; }
  bool found_log() const { return log_.blank_from().has_value(); }
  // LoadAll() takes such a log as torn.
  bool log_unreadable() const { return log_unreadable_; }
  // A line for each page that the load has had to rebuild.
  const std::vector<std::string>& bad_pages() const { return bad_pages_; }
  StoreScan Scan() const { return ScanStore(super_, image_); }
  bool IsMetadata(uint64_t offset_bytes) const { return offset_bytes < data_offset_bytes_; }
  // The first failure of a metadata write.
  const Status& failure() const { return failure_; }

  // Replaces a damaged page with a sealed or a blank one, in memory until CommitMended().
  void Mend(uint32_t number, ConstPage page);
  // It also writes the pages that the load has rebuilt, and all parity that the device lacks.
  Task<Status> CommitMended();
  // The device must be large enough. A power cut leaves the old size or the new.
  Task<Status> Grow(uint32_t clusters);

  // If anything was changed, leaves it durable in place, where a reader without the log finds it.
  Task<Status> Close();

  uint64_t size_bytes() const override { return geometry().size_bytes(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override;
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override;
  Task<Status> Flush() override { return log_.Flush(); }
  // For clusters of data.
  bool writes_durably() const override { return device_.writes_durably(); }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return log_.WriteDurably(offset_bytes, buffers);
  }
  Task<Status> OpenChannel() override { return device_.OpenChannel(); }
  void CloseChannel() override { device_.CloseChannel(); }
  bool Poll() override { return device_.Poll(); }
  int wait_fd() const override { return device_.wait_fd(); }
  size_t in_flight() const override { return device_.in_flight(); }

 private:
  enum class Reach : uint8_t { kPagesInUse, kAllPages };

  static Task<Result<std::unique_ptr<Guard>>> Open(Device& device, ConstPage super_page,
                                                   Reach reach);
  void SetSuperBlock(const SuperBlock& super);
  Task<Status> Recover(ConstPage super_page, Reach reach);
  Task<Result<uint32_t>> ReadPages(uint32_t first, uint32_t end);
  Task<Status> ReadMetadata(Reach reach);
  Task<> CheckParity();
  void NoteDirty(uint32_t number);
  void PutOwnSuperBlock();
  Task<Status> TurnCleanFlagOff();
  // The metadata is blank from here on, unless a page is lost.
  uint32_t used_end() const;

  Task<Status> WriteMetadata(uint64_t offset_bytes, std::span<const iovec> buffers);
  Status PutPage(uint32_t number, ConstPage page);
  Status PutSuperBlock(ConstPage page);
  Task<Status> Commit(uint32_t first, uint32_t end);
  Task<Status> CommitDirty();
  void Latch(const Status& status);

  Device& device_;
  Tap tap_;
  GuardLog log_;
  SuperBlock super_;
  uint64_t data_offset_bytes_ = 0;

  MetadataImage image_;
  // Pages that are newer in the image than on the device.
  std::set<uint32_t> dirty_;
  // Those whose parity may be so too.
  std::set<uint32_t> dirty_groups_;
  std::vector<std::string> bad_pages_;
  // No blob has had a page from this one on.
  uint32_t blank_from_ = 0;
  bool clean_on_device_ = false;
  bool log_unreadable_ = false;
  bool changed_ = false;
  Mutex committing_;
  Status failure_;
};

}  // namespace evfs::blobstore
