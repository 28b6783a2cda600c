// RocksDB and LevelDB behind one face, for the tests and the benchmark that treat them alike.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace leveldb {
class Env;
}

namespace evfs::test {

struct StoreOptions {
  // "rocksdb" or "leveldb".
  std::string kind;
  // The volume to use through the backend. If empty, the database makes ordinary system calls.
  std::string device;
  std::string folder;
  // Small tables and strict checks, so that a short run flushes and compacts many times.
  bool testing = true;
  // In place of LevelDB's own, if there is no device.
  leveldb::Env* leveldb_env = nullptr;
};

// Any thread. Every failure is a std::runtime_error with the database's own words.
class Store {
 public:
  // Gets each key and value in order, and returns whether to go on.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  virtual ~Store() = default;

  // No value deletes the key.
  virtual void Write(const std::string& key, const std::optional<std::string>& value,
                     bool sync) = 0;
  virtual std::optional<std::string> Read(const std::string& key) = 0;
  virtual void Scan(const std::string& from, const Visitor& visit) = 0;
  virtual void Compact() = 0;
};

std::unique_ptr<Store> OpenRocksDb(const StoreOptions& options);
std::unique_ptr<Store> OpenLevelDb(const StoreOptions& options);

// Makes the database if there is none.
inline std::unique_ptr<Store> OpenStore(const StoreOptions& options) {
  return options.kind == "rocksdb" ? OpenRocksDb(options) : OpenLevelDb(options);
}

}  // namespace evfs::test
