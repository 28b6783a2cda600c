#include "evfs/engine/check.h"

#include "evfs/bdev/open_device.h"
#include "evfs/engine/host.h"

namespace evfs {
namespace {

Task<Status> CheckInto(Device& device, bool repair, const fs::Progress& progress,
                       fs::CheckReport& report) {
  CO_TRY_ASSIGN(report, co_await fs::Check(device, repair, progress));
  co_return Status();
}

}  // namespace

Result<fs::CheckReport> CheckDevice(const Settings& settings, bool repair,
                                    const fs::Progress& progress) {
  TRY_ASSIGN(engine::Host host,
             engine::Host::Create(settings,
                                  OpenDevice(settings.device, engine::DeviceOptionsFor(settings))));
  fs::CheckReport report;
  const Status status = host.Run(CheckInto(host.device(), repair, progress, report));
  if (status.ok()) return report;
  if (status.code() != EUCLEAN) return host.Explain(status);
  return Fail(EUCLEAN, "{} is beyond repair: {}; restore it from a backup", settings.device,
              status.message());
}

}  // namespace evfs
