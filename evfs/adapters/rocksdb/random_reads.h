// Reading tables: one block, a batch of them, or ahead of need.
#pragma once

#include <rocksdb/file_system.h>

#include "evfs/adapters/rocksdb/open_file.h"

namespace evfs::adapters {

std::unique_ptr<rocksdb::FSRandomAccessFile> NewRandomReader(OpenFile file);

// Waits for the reads that ReadAsync() gave these handles for, and calls their callbacks: with
// their outcomes, or with Aborted. Any thread may finish any read.
void FinishReads(const std::vector<void*>& handles, bool abort);

}  // namespace evfs::adapters
