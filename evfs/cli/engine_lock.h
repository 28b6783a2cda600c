// An engine answers on its socket only while it serves. This lock, a file beside its log, covers
// its whole life. That tells an engine that is starting or leaving, which is worth waiting for,
// from some other holder of the device. The file also records whether the last engine left in
// order.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"

namespace evfs::cli {

class EngineLock {
 public:
  // Takes over a descriptor that holds the lock.
  explicit EngineLock(UniqueFd file) : file_(std::move(file)) {}

  // Repeats `ask`, a request to the device's engine, for as long as it gives ESRCH and an engine
  // holds the lock. Returns nothing if an engine answered, or the lock if there is no engine.
  static Result<std::optional<EngineLock>> AskOrTake(const std::string& device,
                                                     const std::function<Status()>& ask);

  // The lock, or EBUSY if an engine serves the device.
  static Result<EngineLock> TakeUnlessServed(const std::string& device);

  // The same, but an idle engine that was started on demand is stopped.
  static Result<EngineLock> TakeOver(const std::string& device);
  // For a device whose engine does not answer: EBUSY if somebody holds it all the same, but for a
  // process that has this lock.
  static Status CheckNoOtherHolder(const std::string& device);

  // For the engine, once the file has been removed.
  void Restore(const std::string& device);
  // For the engine: set from when programs can write until all they wrote is durable.
  void SetUnsynced(bool unsynced) const;
  // Whether the last engine ended with that mark set.
  bool unsynced() const;

  int fd() const { return file_.get(); }

 private:
  UniqueFd file_;
};

}  // namespace evfs::cli
