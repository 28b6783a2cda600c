#include "bench/ycsb/workload.h"

#include <cmath>
#include <future>
#include <map>
#include <random>
#include <vector>

#include "bench/measure.h"

namespace evfs::bench {
namespace {

constexpr size_t kValueBytes = 1000;
constexpr uint64_t kLongestScan = 100;

// Percentages. The rest are reads.
struct Mix {
  uint64_t update = 0;
  uint64_t insert = 0;
  uint64_t scan = 0;
  uint64_t modify = 0;
  enum { kZipfian, kLatest, kUniform } choice = kZipfian;
};

const std::map<std::string, Mix> kMixes = {{"A", {.update = 50}},
                                           {"B", {.update = 5}},
                                           {"C", {}},
                                           {"D", {.insert = 5, .choice = Mix::kLatest}},
                                           {"E", {.insert = 5, .scan = 95}},
                                           {"F", {.modify = 50}},
                                           {"uniform", {.choice = Mix::kUniform}}};

uint64_t Scramble(uint64_t number) {
  number = (number + 1) * 0x9e3779b97f4a7c15;
  return number ^ number >> 29;
}

std::string Key(uint64_t record) { return "user" + std::to_string(Scramble(record)); }

// The key, and then noise that compresses to about half.
std::string Value(const std::string& key, std::mt19937_64& random) {
  std::string value = key;
  value.reserve(kValueBytes + 64);
  while (value.size() < kValueBytes) {
    const uint64_t words[] = {random(), random(), random(), random(), 0, 0, 0, 0};
    value.append(reinterpret_cast<const char*>(words), sizeof(words));
  }
  value.resize(kValueBytes);
  return value;
}

void CheckValue(std::string_view key, std::string_view value) {
  Require(value.size() == kValueBytes && value.starts_with(key), "a value is wrong or missing");
}

// Ranks from 0, with YCSB's skew of 0.99, by inverting the density's integral.
uint64_t ZipfianRank(uint64_t count, std::mt19937_64& random) {
  constexpr double kRest = 1 - 0.99;
  const double low = std::pow(0.5, kRest);
  const double high = std::pow(static_cast<double>(count) + 0.5, kRest);
  const double rank = std::pow(std::uniform_real_distribution(low, high)(random), 1 / kRest) - 0.5;
  return std::min(static_cast<uint64_t>(std::max(rank, 0.0)), count - 1);
}

// One thread. It inserts records of its own, so that it knows which of them exist.
class Client {
 public:
  Client(test::Store& store, const Run& run, int number)
      : store_(store), run_(run), number_(number), random_(number + 1) {}

  uint64_t Load() {
    uint64_t done = 0;
    for (uint64_t record = number_; record < run_.records; record += run_.threads, ++done) {
      Write(Key(record));
    }
    return done;
  }

  uint64_t Work(const Stopwatch& watch) {
    const Mix& mix = kMixes.at(run_.workload);
    uint64_t done = 0;
    for (; done % 16 != 0 || watch.ms() < run_.seconds * 1000; ++done) Step(mix);
    return done;
  }

 private:
  uint64_t Inserted(uint64_t count) const { return run_.records + count * run_.threads + number_; }

  uint64_t Choose(const Mix& mix) {
    if (mix.choice == Mix::kUniform) return random_() % run_.records;
    if (mix.choice == Mix::kZipfian) {
      return Scramble(ZipfianRank(run_.records, random_)) % run_.records;
    }
    const uint64_t age = ZipfianRank(run_.records + inserts_, random_);
    return age < inserts_ ? Inserted(inserts_ - 1 - age) : run_.records + inserts_ - 1 - age;
  }

  void Write(const std::string& key) { store_.Write(key, Value(key, random_), /*sync=*/false); }

  void Step(const Mix& mix) {
    const uint64_t dice = random_() % 100;
    if (dice < mix.insert) return Write(Key(Inserted(inserts_++)));
    const std::string key = Key(Choose(mix));
    if (dice < mix.insert + mix.update) return Write(key);
    if (dice < mix.insert + mix.update + mix.scan) {
      const uint64_t length = 1 + random_() % kLongestScan;
      uint64_t seen = 0;
      store_.Scan(key, [&](std::string_view found, std::string_view value) {
        Require(seen == 0 ? found == key : found > key, "a scan is out of order");
        CheckValue(found, value);
        return ++seen < length;
      });
      return Require(seen != 0, "a scan found nothing");
    }
    CheckValue(key, store_.Read(key).value_or(""));
    if (dice < mix.insert + mix.update + mix.scan + mix.modify) Write(key);
  }

  test::Store& store_;
  const Run& run_;
  const uint64_t number_;
  std::mt19937_64 random_;
  uint64_t inserts_ = 0;
};

}  // namespace

double Perform(test::Store& store, const Run& run) {
  const Stopwatch watch;
  std::vector<std::future<uint64_t>> clients;
  for (int number = 0; number < run.threads; ++number) {
    clients.push_back(std::async(std::launch::async, [&, number] {
      Client client(store, run, number);
      return run.workload == "load" ? client.Load() : client.Work(watch);
    }));
  }
  uint64_t operations = 0;
  for (std::future<uint64_t>& client : clients) operations += client.get();
  return 1e9 / watch.ns_per(operations);
}

}  // namespace evfs::bench
