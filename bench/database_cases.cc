// Unmodified databases, through the preload.
#include "bench/case.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

Figure RunDbBench(Place& place, const std::string& name, uint64_t operations,
                  test::Arguments flags = {}) {
  flags.insert(flags.begin(), {"db_bench", "--db=" + place.folder(), "--benchmarks=" + name,
                               "--num=1000000", "--seed=1"});
  const Meter meter;
  const std::string output = place.Run(flags);
  const size_t line = output.find("\n" + name + " ");
  Require(line != std::string::npos, "db_bench gave no figure");
  Require(name != "readrandom" || output.find("(200000 of 200000 found)") != std::string::npos,
          "db_bench lost keys");
  const std::string before_rate = "micros/op";
  Figure figure(1e6 /
                std::stod(output.substr(output.find(before_rate, line) + before_rate.size())));
  figure.cpu = meter.Per(operations, kMicrosecondNs).cpu;
  return figure;
}

Figures DbBench(Place& place) {
  return {RunDbBench(place, "fillseq", 1'000'000),
          RunDbBench(place, "readrandom", 200'000, {"--use_existing_db", "--reads=200000"}),
          RunDbBench(place, "fillrandom", 1'000'000),
          RunDbBench(place, "fillsync", 2000, {"--writes=2000"}),
          RunDbBench(place, "fillrandom", 400'000, {"--threads=8", "--writes=50000"})};
}

Figure RunYcsb(Place& place, const std::string& kind, const std::string& workload) {
  const std::string rate = place.Run({test::BuildDirectory() + "/evfs-ycsb", "--work", kind, "",
                                      place.folder() + "/" + kind, workload, "50000", "1", "1"});
  return 1e6 / std::stod(rate);
}

Figures LevelDb(Place& place) {
  const Figure fill =
      std::stod(place.Run({test::Program("leveldb_fill"), place.folder() + "/fill"}));
  RunYcsb(place, "leveldb", "load");
  return {fill, RunYcsb(place, "leveldb", "A")};
}

// Each insert is a transaction.
Figure Inserts(Place& place, const std::string& synchronous, uint32_t count) {
  std::string script = "PRAGMA journal_mode=WAL; PRAGMA synchronous=" + synchronous + ";\n" +
                       "CREATE TABLE t(id INTEGER PRIMARY KEY, v);\n";
  for (uint32_t row = 0; row < count; ++row) script += "INSERT INTO t(v) VALUES(zeroblob(100));\n";
  const std::string path = place.sandbox().Path("inserts.sql");
  test::WriteFile(path, script + "SELECT count(*) FROM t;\n");
  const Meter meter;
  const std::string output =
      place.Run({"sqlite3", place.folder() + "/" + synchronous, ".read " + path});
  Require(output == "wal\n" + std::to_string(count) + "\n", "SQLite lost rows");
  return meter.Per(count, kMicrosecondNs);
}

Figures Sqlite(Place& place) {
  return {Inserts(place, "FULL", 1000), Inserts(place, "NORMAL", 20'000)};
}

}  // namespace

std::vector<Case> DatabaseCases() {
  return {
      {.name = "db_bench",
       .rows = {{"db_bench fillseq", "us", TimesFaster(1.6)},
                {"db_bench readrandom", "us", TimesFaster(1.1)},
                {"db_bench fillrandom", "us", TimesFaster(1.2)},
                {"db_bench fillsync", "us", TimesFaster(1)},
                {"db_bench fillrandom, 8 threads", "us", TimesFaster(1)}},
       .in_driver = DbBench,
       .slow = true},
      {.name = "leveldb",
       .rows = {{"LevelDB fillseq", "us", TimesFaster(2)},
                {"LevelDB YCSB A", "us", TimesFaster(1.3)}},
       .in_driver = LevelDb,
       .slow = true},
      {.name = "sqlite",
       .rows = {{"SQLite WAL insert, synchronous=FULL", "us", TimesFaster(1.3)},
                {"SQLite WAL insert, synchronous=NORMAL", "us", TimesFaster(1.3)}},
       .in_driver = Sqlite,
       .slow = true},
  };
}

}  // namespace evfs::bench
