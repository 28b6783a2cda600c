#include "evfs/bdev/spdk_pmem_bdev.h"

#include <spdk/bdev_module.h>
#include <spdk/rpc.h>

#include <array>
#include <memory>
#include <string>

#include "evfs/base/log.h"
#include "evfs/bdev/pmem_device.h"

namespace evfs::spdk {
namespace {

constexpr uint32_t kBlockBytes = 512;

spdk_bdev_module module{};

struct PmemBdev {
  std::string name;
  std::unique_ptr<PmemMapping> mapping;
  spdk_bdev bdev{};
};

void Finish(spdk_bdev_io* io, bool ok) {
  spdk_bdev_io_complete(io, ok ? SPDK_BDEV_IO_STATUS_SUCCESS : SPDK_BDEV_IO_STATUS_FAILED);
}

PmemMapping& MappingOf(spdk_bdev_io* io) {
  return *static_cast<PmemBdev*>(io->bdev->ctxt)->mapping;
}

void Move(spdk_io_channel*, spdk_bdev_io* io, bool have_buffers) {
  if (have_buffers) {
    const auto& request = io->u.bdev;
    // The buffers may be longer than the request.
    std::vector<iovec> buffers;
    AppendSlice(std::span(request.iovs, request.iovcnt), 0, request.num_blocks * kBlockBytes,
                buffers);
    MappingOf(io).Transfer(
        io->type == SPDK_BDEV_IO_TYPE_READ ? IoDirection::kRead : IoDirection::kWrite,
        request.offset_blocks * kBlockBytes, buffers);
  }
  Finish(io, have_buffers);
}

void Submit(spdk_io_channel* channel, spdk_bdev_io* io) {
  switch (io->type) {
    case SPDK_BDEV_IO_TYPE_READ:
      return spdk_bdev_io_get_buf(io, Move, io->u.bdev.num_blocks * kBlockBytes);
    case SPDK_BDEV_IO_TYPE_WRITE:
      return Move(channel, io, true);
    case SPDK_BDEV_IO_TYPE_FLUSH:
      return Finish(io, MappingOf(io).Flush().ok());
    default:
      return Finish(io, false);
  }
}

const spdk_bdev_fn_table kFunctions = [] {
  spdk_bdev_fn_table table{};
  table.destruct = [](void* context) {
    delete static_cast<PmemBdev*>(context);
    return 0;
  };
  table.submit_request = Submit;
  table.io_type_supported = [](void*, spdk_bdev_io_type type) {
    return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
           type == SPDK_BDEV_IO_TYPE_FLUSH;
  };
  table.get_io_channel = [](void*) { return spdk_get_io_channel(&module); };
  return table;
}();

Status Create(std::string name, const std::string& path) {
  const DeviceName file_name{DeviceKind::kPmem, path, path};
  TRY_ASSIGN(LockedFile file, OpenLocked(file_name));
  auto pmem = std::make_unique<PmemBdev>();
  pmem->name = std::move(name);
  TRY_ASSIGN(pmem->mapping, PmemMapping::Map(file_name, std::move(file)));

  spdk_bdev& bdev = pmem->bdev;
  bdev.name = pmem->name.data();
  bdev.product_name = const_cast<char*>("EvFS pmem disk");
  bdev.blocklen = kBlockBytes;
  bdev.blockcnt = pmem->mapping->size_bytes() / kBlockBytes;
  bdev.write_cache = 1;
  bdev.ctxt = pmem.get();
  bdev.fn_table = &kFunctions;
  bdev.module = &module;
  if (const int result = spdk_bdev_register(&bdev); result != 0) {
    return Fail(-result, "cannot register {}: {}", pmem->name, Status(-result).message());
  }
  std::ignore = pmem.release();  // To kFunctions.destruct.
  return {};
}

void OnCreate(spdk_jsonrpc_request* request, const spdk_json_val* parameters) {
  std::array<char*, 2> values{};
  const std::array<spdk_json_object_decoder, 2> decoders = {{
      {"name", 0, spdk_json_decode_string, false},
      {"filename", sizeof(char*), spdk_json_decode_string, false},
  }};
  const Status status =
      spdk_json_decode_object(parameters, decoders.data(), decoders.size(), values.data()) == 0
          ? Create(values[0], values[1])
          : Fail(EINVAL, "{} takes a \"name\" and a \"filename\"", kCreatePmemMethod);
  for (char* value : values) free(value);
  if (status.ok()) return spdk_jsonrpc_send_bool_response(request, true);
  SPDK_ERRLOG("%s\n", status.message());
  spdk_jsonrpc_send_error_response(request, -status.code(), status.message());
}

}  // namespace

void RegisterPmemModule() {
  module.name = "evfs_pmem";
  module.module_init = [] {
    spdk_io_device_register(
        &module, [](void*, void*) { return 0; }, [](void*, void*) {}, 0, module.name);
    return 0;
  };
  module.module_fini = [] { spdk_io_device_unregister(&module, nullptr); };
  spdk_bdev_module_list_add(&module);
  spdk_rpc_register_method(kCreatePmemMethod, OnCreate, SPDK_RPC_RUNTIME);
}

Status RemapIfPmem(spdk_bdev* bdev) {
  if (bdev->module != &module) return {};
  PmemMapping& mapping = *static_cast<PmemBdev*>(bdev->ctxt)->mapping;
  TRY(mapping.Remap());
  return Status(-spdk_bdev_notify_blockcnt_change(bdev, mapping.size_bytes() / kBlockBytes));
}

}  // namespace evfs::spdk
