#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "evfs/blob/page.h"

namespace evfs::blobstore {

// A store's metadata in memory, by device page. It keeps no zeroes, so a blob costs about 200
// bytes.
class MetadataImage {
 public:
  // Whether the page is not all zero.
  bool Has(uint32_t number) const { return pages_.contains(number); }
  void Get(uint32_t number, Page page) const;
  // Returns whether that changed the page.
  bool Put(uint32_t number, ConstPage page);

  // The pages from `first` on that are not all zero, in order.
  std::vector<uint32_t> PagesFrom(uint32_t first) const;

 private:
  // A page is mostly the zeroes between its descriptors and its last 8 bytes.
  struct PackedPage {
    bool operator==(const PackedPage&) const = default;

    std::vector<std::byte> head;
    uint64_t tail = 0;
  };

  std::map<uint32_t, PackedPage> pages_;
};

}  // namespace evfs::blobstore
