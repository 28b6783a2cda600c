// Starting SPDK. Its state is global, so a process runs it once, in one of these two ways.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/bdev/reactor.h"

struct spdk_thread;

namespace evfs::spdk {

// What a device asks of the reactor. With nothing set, it needs no privilege and no huge pages.
struct ReactorNeeds {
  // SPDK's JSON configuration, and the file that it came from.
  std::string config;
  std::string config_path;
  // The only PCI devices that SPDK may touch.
  std::vector<std::string> pci_addresses;
  bool huge_pages = false;
  // What the configuration takes from the heap.
  uint64_t heap_bytes = 0;
  // Set by SetReactorNeeds().
  bool bdevs = false;
};

// EBUSY once the reactor has started.
Status SetReactorNeeds(ReactorNeeds needs);

// Runs SPDK's application framework, with this thread as its first reactor, until each poller has
// returned false. The thread keeps its name and its processors, and no file is left behind.
Status RunReactors(std::span<const Reactor> reactors);

// Bare SPDK threads, which have no bdevs, on the calling thread.
class SteppedReactors {
 public:
  // Each poller in turn is followed by one step of its thread. May be called again.
  Status Run(std::span<const Reactor> reactors);

 private:
  std::vector<spdk_thread*> threads_;
};

// Whether the caller is inside RunReactors().
bool InReactor();

}  // namespace evfs::spdk
