// A server that is mostly idle: one request every 3 ms. A figure is the median time of a request.
#include <sqlite3.h>

#include <array>
#include <memory>
#include <thread>

#include "bench/case.h"
#include "evfs/base/page_buffer.h"

namespace evfs::bench {
namespace {

constexpr uint32_t kRequests = 100;
constexpr size_t kRecordBytes = 200;

Figure Paced(const std::function<void(uint32_t)>& request) {
  Meter meter;
  for (uint32_t step = 0; step < kRequests; ++step) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    meter.Repeat(1, [&](uint64_t /*only*/) { request(step); });
  }
  Figure figure = meter.Per(kRequests, kMicrosecondNs);
  figure.value = figure.p50;
  return figure;
}

Figure WriteAndReadBack(const std::string& folder) {
  const UniqueFd file = Open(folder + "/records", O_RDWR | O_CREAT | O_EXCL);
  return Paced([&](uint32_t step) { RequireReadBack(file.get(), step, step * kRecordBytes); });
}

Figure CreateAndUnlink(const std::string& folder) {
  const std::string path = folder + "/temporary";
  return Paced([&](uint32_t /*step*/) {
    Open(path, O_WRONLY | O_CREAT | O_EXCL);
    Require(unlink(path.c_str()) == 0, "unlink failed");
  });
}

Figure AppendAndSync(const std::string& folder) {
  const UniqueFd file = Open(folder + "/log", O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  const std::array<char, kRecordBytes> record{};
  const Figure figure = Paced([&](uint32_t /*step*/) {
    Require(write(file.get(), record.data(), kRecordBytes) == kRecordBytes &&
                fdatasync(file.get()) == 0,
            "write failed");
  });
  Require(lseek(file.get(), 0, SEEK_END) == kRequests * kRecordBytes, "wrong size");
  return figure;
}

Figure ReadDirect(const std::string& folder) {
  constexpr uint32_t kPages = 4096;
  const UniqueFd file = Open(folder + "/table", O_RDWR | O_CREAT | O_EXCL | O_DIRECT);
  const PageBuffer pages(kPages * kPageBytes);
  for (uint32_t page = 0; page < kPages; ++page) {
    std::memcpy(pages.data() + page * kPageBytes, &page, sizeof(page));
  }
  Require(write(file.get(), pages.data(), pages.size()) == kPages * kPageBytes &&
              fsync(file.get()) == 0,
          "write failed");
  Random random;
  return Paced([&](uint32_t /*step*/) {
    const uint32_t page = random.Below(kPages);
    Require(pread(file.get(), pages.data(), kPageBytes, page * kPageBytes) == kPageBytes &&
                std::memcmp(pages.data(), &page, sizeof(page)) == 0,
            "wrong data");
  });
}

Figures Sqlite(const std::string& folder) {
  constexpr int kRows = 10'000;
  sqlite3* opened = nullptr;
  Require(sqlite3_open((folder + "/db").c_str(), &opened) == SQLITE_OK, "SQLite cannot open");
  const std::unique_ptr<sqlite3, decltype(&sqlite3_close)> database(opened, sqlite3_close);
  const std::string script =
      "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t(id INTEGER PRIMARY KEY, "
      "n, v); WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT " +
      std::to_string(kRows) + ") INSERT INTO t SELECT n, n, zeroblob(100) FROM c";
  Require(sqlite3_exec(opened, script.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK,
          "SQLite cannot fill a table");

  // Each statement gives back the number that it is given.
  Random random;
  const auto measure = [&](const char* text) {
    sqlite3_stmt* statement = nullptr;
    sqlite3_prepare_v2(opened, text, -1, &statement, nullptr);
    const Figure figure = Paced([&](uint32_t /*step*/) {
      const auto number = static_cast<int>(1 + random.Below(kRows));
      sqlite3_bind_int(statement, 1, number);
      Require(sqlite3_step(statement) == SQLITE_ROW && sqlite3_column_int(statement, 0) == number &&
                  sqlite3_step(statement) == SQLITE_DONE,
              "SQLite gave a wrong answer");
      sqlite3_reset(statement);
    });
    sqlite3_finalize(statement);
    return figure;
  };
  return {measure("SELECT n FROM t WHERE id = ?"),
          measure("INSERT INTO t(n, v) VALUES(?, zeroblob(100)) RETURNING n")};
}

}  // namespace

std::vector<Case> PacedCases() {
  return {
      {.name = "paced",
       .rows = {{"every 3 ms: write 200 B and read it back", "us", TimesFaster(1.5)},
                {"every 3 ms: create, close and unlink", "us", TimesFaster(1.5)}},
       .in_worker =
           [](const std::string& folder) {
             return Figures{WriteAndReadBack(folder), CreateAndUnlink(folder)};
           }},
      {.name = "paced-device",
       .rows = {{"every 3 ms: 200 B append + fdatasync", "us", TimesFaster(1)},
                {"every 3 ms: 4 KiB direct read", "us", TimesFaster(1)}},
       .in_worker =
           [](const std::string& folder) {
             return Figures{AppendAndSync(folder), ReadDirect(folder)};
           },
       .needs_drive = true},
      {.name = "paced-crowded",
       .rows = {{"every 3 ms, all cores busy: 200 B append + fdatasync", "us"},
                {"every 3 ms, all cores busy: 4 KiB direct read", "us"}},
       .in_worker =
           [](const std::string& folder) {
             const auto crowd = Crowd();
             return Figures{AppendAndSync(folder), ReadDirect(folder)};
           },
       .needs_drive = true},
      {.name = "paced-sqlite",
       .rows = {{"every 3 ms: SQLite WAL point query", "us", TimesFaster(1)},
                {"every 3 ms: SQLite WAL insert", "us", TimesFaster(1)}},
       .in_worker = Sqlite},
  };
}

}  // namespace evfs::bench
