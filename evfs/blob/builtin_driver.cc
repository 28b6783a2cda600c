#include "evfs/blob/builtin_driver.h"

#include "evfs/blob/builtin_store.h"

namespace evfs::blobstore {
namespace {

class BuiltinDriver final : public Driver {
 public:
  std::string_view name() const override { return "builtin"; }
  bool idle() const override { return true; }

  Status Run(const std::function<bool()>& poller) override {
    while (poller()) {
    }
    return {};
  }

  Task<Result<std::unique_ptr<BlobStore>>> Format(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Format(device));
    CO_TRY(co_await WriteSuperBlock(*guard, std::nullopt));
    CO_TRY(co_await guard->Flush());
    co_return std::make_unique<BuiltinStore>(std::move(guard), StoreScan());
  }

  Task<Result<std::unique_ptr<BlobStore>>> Load(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Load(device));
    StoreScan scan = guard->Scan();
    CO_TRY(RequireSound(scan));
    co_return std::make_unique<BuiltinStore>(std::move(guard), std::move(scan));
  }
};

}  // namespace

std::unique_ptr<Driver> MakeBuiltinDriver() { return std::make_unique<BuiltinDriver>(); }

}  // namespace evfs::blobstore
