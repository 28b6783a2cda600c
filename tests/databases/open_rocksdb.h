#pragma once

#include <rocksdb/db.h>
#include <rocksdb/version.h>

namespace evfs::test {

inline rocksdb::Status OpenInto(const rocksdb::Options& options, const std::string& folder,
                                std::unique_ptr<rocksdb::DB>& database) {
#if ROCKSDB_MAJOR >= 10
  return rocksdb::DB::Open(options, folder, &database);
#else
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = rocksdb::DB::Open(options, folder, &opened);
  database.reset(opened);
  return status;
#endif
}

}  // namespace evfs::test
