// Whatever a store's metadata holds, a load refuses it or works, and a repair leaves it sound.
#include "tests/unit/store_fixture.h"

namespace evfs::blobstore {
namespace {

SimImage SoundStore() {
  SimStore store(*SteppedDriver("builtin"), EmptyStore());
  EVFS_CHECK(store.Load().ok());
  for (const char* label : {"a", "b", "c"}) store.MustCreate(label, 3);
  EVFS_CHECK(store.Run(store->SetSuperBlob(IdOfRoot(0))).ok());
  return store.device().contents();
}

// Each four bytes choose a page, whether to seal it again, a place in it, and a value.
SimImage Edited(std::span<const uint8_t> edits) {
  static const SimImage sound = SoundStore();
  SimImage image = sound;
  const uint64_t log = Geometry::ForDevice(image.size_bytes())->size_bytes();
  for (; edits.size() >= 4; edits = edits.subspan(4)) {
    const unsigned choice = edits[0] % 8;
    const uint64_t offset = choice < 5    ? MetadataOffset(image, choice)
                            : choice == 5 ? 0
                                          : log + (choice - 6) * kPageBytes;
    SimImage::Page page;
    image.Read(offset, page);
    page[(edits[1] | edits[2] << 8) % kPageBytes] = std::byte{edits[3]};
    if (edits[0] < 0xf8) Seal(page);
    image.Write(offset, page);
  }
  return image;
}

void Check(const SimImage& image) {
  Driver& driver = *SteppedDriver("builtin");
  SimStore first(driver, image);
  const bool loads = first.Load().ok();
  SimStore repair(driver, image);
  if (!repair.Salvage(SalvageMode::kRepair).ok()) {
    EVFS_CHECK(!loads);
    return;
  }
  SimStore store(driver, repair.device().durable());
  EVFS_CHECK(store.Load().ok() && store.List() == repair.List());
  const Status filled = store.Run(CreateOnly(*store, "rest", store->free_clusters()));
  EVFS_CHECK(filled.ok() || filled.code() == ENOSPC);
}

}  // namespace
}  // namespace evfs::blobstore

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  evfs::blobstore::Check(evfs::blobstore::Edited({data, size}));
  return 0;
}
