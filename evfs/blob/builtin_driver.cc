#include "evfs/blob/builtin_driver.h"

#include "evfs/blob/builtin_store.h"

namespace evfs::blobstore {
namespace {

class BuiltinDriver final : public Driver {
 public:
  explicit BuiltinDriver(bool stepped) : stepped_(stepped) {}

  std::string_view name() const override { return "builtin"; }
  bool idle() const override { return true; }

  Task<Result<std::unique_ptr<BlobStore>>> Format(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Format(device));

    co_return std::make_unique<BuiltinStore>(std::move(guard), StoreScan());
  }

  Task<Result<std::unique_ptr<BlobStore>>> Load(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Load(device));
    StoreScan scan = guard->Scan();
    CO_TRY(RequireSound(scan));
    co_return std::make_unique<BuiltinStore>(std::move(guard), std::move(scan));
  }

 private:
  Status RunReactors(std::span<const Reactor> reactors) override {
    if (!stepped_) return RunOnThreads(reactors);
    RunInTurns(reactors.size(), [reactors](size_t index) { return reactors[index].poller(); });
    return {};
  }

  const bool stepped_;
};

}  // namespace

std::unique_ptr<Driver> MakeBuiltinDriver(bool stepped) {
  return std::make_unique<BuiltinDriver>(stepped);
}

}  // namespace evfs::blobstore
