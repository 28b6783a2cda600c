// Who has claimed a device, and what this machine can tell of that process without asking it.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"

namespace evfs {

struct ClaimRecord {
  bool operator==(const ClaimRecord&) const = default;
  // "process 12 on host "db1"".
  std::string Holder() const;

  std::array<char, 8> magic = {'E', 'V', 'F', 'S', 'C', 'L', 'A', 'M'};
  // New for each attempt to claim. It is the key of the reservation too.
  uint64_t key = 0;
  uint64_t renewals = 0;
  // By the holder's real-time clock.
  int64_t renewed_ns = 0;
  // Texts are padded with zeroes.
  std::array<char, 64> host = {};
  std::array<char, 32> machine_id = {};
  std::array<char, 40> boot_id = {};
  uint64_t network_namespace = 0;
  uint64_t pid_namespace = 0;
  uint64_t pid = 0;
  // A lock of its machine's that the holder has for as long as it lives, or 0.
  uint64_t lock_id = 0;
};
static_assert(sizeof(ClaimRecord) == 200);

// Tells the reservations of EvFS from those of other programs.
bool IsClaimKey(uint64_t key);

// This process, as the holder of one claim.
class Claimant {
 public:
  static Result<Claimant> Create(uint64_t lock_id);

  const ClaimRecord& record() const { return record_; }
  const ClaimRecord& Renew();

  // For how long the holder of `other` is known to have written nothing: for ever if it was a
  // process here that has ended, and since this machine started if it ran here before that.
  int64_t KnownSilenceNs(const ClaimRecord& other) const;

 private:
  ClaimRecord record_;
  // An abstract socket, named after the key, that goes with the process.
  UniqueFd sign_of_life_;
};

}  // namespace evfs
