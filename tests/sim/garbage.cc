#include "tests/sim/garbage.h"

#include <array>
#include <cstring>

#include "tests/sim/sim_client.h"

namespace evfs {
namespace {

// Turns bytes into values that are mostly near an edge.
class Speller {
 public:
  explicit Speller(std::string_view bytes) : bytes_(bytes) {}

  bool done() const { return bytes_.empty(); }

  template <typename T>
  T Raw() {
    T value{};
    bytes_.remove_prefix(bytes_.copy(reinterpret_cast<char*>(&value), sizeof(value)));
    return value;
  }
  uint32_t Below(uint32_t limit) { return Raw<uint8_t>() % limit; }

  uint64_t Number() {
    static constexpr std::array<uint64_t, 12> kEdges{0,
                                                     0,
                                                     0,
                                                     0,
                                                     4,
                                                     kPageBytes,
                                                     kPageBytes,
                                                     kMiB,
                                                     shm::kBufferBytes,
                                                     UINT32_MAX,
                                                     shm::kMaxFileBytes,
                                                     INT64_MAX};
    if (Below(16) == 0) return Raw<uint64_t>();
    const uint64_t edge = kEdges[Below(kEdges.size())];
    return Below(2) == 0 ? edge : edge + Below(7) - 2;
  }

  shm::NodeId Node(const fs::Tree& tree) {
    if (Below(16) == 0) return Raw<shm::NodeId>();
    return Below(3) == 0 ? shm::kRoot : tree.IdOf(tree.end() - 1 - Below(std::min(tree.end(), 8U)));
  }

  std::string_view Name() {
    static const std::string kLong(5000, 'n');
    static const std::array<std::string_view, 8> kNames{"", "", "a", "b", "c", "..", "a/b", kLong};
    return kNames[Below(kNames.size())];
  }

 private:
  std::string_view bytes_;
};

SimClient::Call SpellCall(Speller& speller, const fs::Tree& tree) {
  static constexpr std::array<uint32_t, 8> kModes{0, 1, 2, 3, 16, S_IFREG, S_IFDIR, S_IFLNK};
  SimClient::Call call;
  call.descriptor.node = speller.Node(tree);
  call.descriptor.offset_bytes = speller.Number();
  call.descriptor.description = speller.Number();
  call.call.kind = static_cast<shm::CallKind>(speller.Below(32));
  call.call.slot = speller.Number();
  call.call.flags = speller.Raw<uint16_t>() | (speller.Below(4) == 0 ? shm::kCallLocate : 0);
  call.call.mode = speller.Below(16) == 0 ? speller.Number() : kModes[speller.Below(kModes.size())];
  call.call.other = speller.Node(tree);
  call.call.length_bytes = speller.Number();
  call.call.buffer_offset = speller.Number();
  call.call.reference = speller.Number();
  call.name = speller.Name();
  call.other_name = speller.Name();
  return call;
}

}  // namespace

void SendGarbage(SimEngine& engine, std::string_view bytes) {
  constexpr int kMaxRecords = 64;
  SimClient client(engine);
  Speller speller(bytes);
  if (speller.Below(2) == 0) client.StartPredicting();
  for (int count = 0; count < kMaxRecords && !speller.done(); ++count) {
    const SimClient::Call call = SpellCall(speller, engine.volume().tree);
    client.Submit(call);
    std::byte* const record =
        client.ring().bytes + client.ring().tail -
        shm::RecordBytes(shm::Submitter::CallBytes(call.name, call.other_name));
    if (speller.Below(3) == 0) {
      auto& write = *reinterpret_cast<shm::Descriptor*>(record);
      write.op = speller.Below(2) == 0 ? shm::Op::kWrite : shm::Op::kPrediction;
      write.flags = speller.Raw<uint8_t>();
      write.cost_pages = speller.Number();
      write.ticket = speller.Number();
    }
    if (speller.Below(64) == 0) record[speller.Below(128)] = speller.Raw<std::byte>();
    engine.Step(speller.Below(4));
  }
  if (speller.Below(2) == 0) client.ring().tail += speller.Number();
  client.session().shared.channel_count = speller.Number();
  client.session().shared.reference_count = speller.Below(255);
  engine.Step(4);
}

}  // namespace evfs
