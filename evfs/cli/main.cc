// The command line. The only file that includes CLI11, which is slow to compile.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "evfs/base/log.h"
#include "evfs/blob/drivers.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"

namespace evfs::cli {
namespace {

constexpr const char* kFooter =
    R"(Settings (a flag beats a variable, which beats the settings file):
  EVFS_DEVICE       image file, block device, pmem:PATH, nvme:0000:01:00.0,
                    nvme:tcp://HOST:PORT/NQN, rbd:POOL/IMAGE or bdev:NAME
                    (~/.local/share/evfs/default.img)
  EVFS_MOUNT        where the volume appears to programs (/evfs)
  EVFS_CACHE        cache size (a quarter of memory)
  EVFS_DIRTY_RATIO  dirty percentage of the cache that starts write-back (20)
  EVFS_DRIVER       spdk or builtin (spdk if it is built)
  EVFS_POLLERS      number of pollers (1)
  EVFS_CPUS         a processor for each poller, as in 0,4-6 (not pinned)
  EVFS_SPIN         how long an idle poller spins, as in 200us, or always (by its work)
  EVFS_PAGING       no fills each mapping whole, and not on demand (yes)
  EVFS_GROUP        a group whose members may attach too (none)
  EVFS_READ_ONLY    yes never writes the device (no)
  EVFS_LOG_LEVEL    error, warning, info or debug (info)
  EVFS_SPDK_CONF    SPDK's JSON configuration, for bdev:NAME
  EVFS_DEVICE_CACHE_SAFE  1 if a bdev that cannot flush keeps its cache in a power cut (0)
In the file, each is a key without EVFS_. These two are not:
  EVFS_CONF         the settings file, with a section for each mount
  EVFS_RUNTIME_DIR  folder for the engine's socket and log (/run/evfs for root, and
                    else /run/user/UID/evfs or /tmp/evfs-UID)

Example:
  evfs mkfs vol.img --size 4G
  evfs run --device vol.img -- cp notes.txt /evfs/)";

// An empty value is nearly always a shell variable left unset, so it must not pick a default.
CLI::Option* AddText(CLI::App* command, const char* name, const char* type, std::string& text,
                     const char* help) {
  const auto filled = [](const std::string& value) -> std::string {
    return value.empty() ? "the value is empty" : "";
  };
  return command->add_option(name, text, help)->type_name(type)->check(filled);
}

void AddDevice(CLI::App* command, const char* name, SettingFlags& flags) {
  AddText(command, name, "PATH", flags.device,
          "Image file or other device (EVFS_DEVICE, or else the default image)");
}

void AddDriver(CLI::App* command, SettingFlags& flags) {
  AddText(command, "--driver", "NAME", flags.driver, "spdk or builtin (EVFS_DRIVER)");
}

void AddEngineFlags(CLI::App* command, SettingFlags& flags) {
  AddDriver(command, flags);
  AddText(command, "--cache", "SIZE", flags.cache, "Cache size, such as 512M (EVFS_CACHE)");
  AddText(command, "--dirty-ratio", "PERCENT", flags.dirty_ratio,
          "Dirty share of the cache that starts write-back (EVFS_DIRTY_RATIO)");
  AddText(command, "--pollers", "N", flags.pollers, "Number of pollers (EVFS_POLLERS)");
  AddText(command, "--cpus", "LIST", flags.cpus, "A processor for each poller (EVFS_CPUS)");
  AddText(command, "--spin", "TIME", flags.spin,
          "How long an idle poller spins, such as 200us, or always (EVFS_SPIN)");
  AddText(command, "--group", "NAME", flags.group,
          "A group whose members may attach too (EVFS_GROUP)");
  command->add_flag_callback(
      "--read-only", [&flags] { flags.read_only = "yes"; },
      "Never write the device (EVFS_READ_ONLY)");
  AddText(command, "--log-level", "LEVEL", flags.log_level,
          "error, warning, info or debug (EVFS_LOG_LEVEL)");
}

int ReportUsage(const CLI::App& app, const CLI::ParseError& error) {
  if (error.get_exit_code() == 0) return app.exit(error);
  if (!app.get_subcommands().empty()) {
    Log("{}; see 'evfs {} --help'", error.what(), app.get_subcommands()[0]->get_name());
  } else if (!app.remaining().empty()) {
    Log("{:?} is not a command; see 'evfs --help'", app.remaining()[0]);
  } else {
    Log("no command given; see 'evfs --help'");
  }
  return app.got_subcommand("fsck") ? kExitFsckUsage : kExitUsage;
}

Result<int> Dispatch(int argc, char** argv) {
  CLI::App app("EvFS, a user-level file system.", "evfs");
  app.require_subcommand(1);
  app.set_version_flag("--version", DescribeVersion())
      ->description("Print the release, the drivers and the volume format");
  app.add_flag_callback(
      "--drivers",
      [] { throw CLI::CallForVersion(fmt::format("{}", fmt::join(BuiltDrivers(), " ")), 0); },
      "Print the drivers in this build, the default first");
  SettingFlags flags;

  MkfsFlags mkfs_flags;
  CLI::App* mkfs = app.add_subcommand("mkfs", "Make an empty volume");
  AddText(mkfs, "DEVICE", "PATH", flags.device, "Image file or other device")->required();
  AddText(mkfs, "--size", "SIZE", mkfs_flags.size, "Size of the image file (4G for a new one)");
  mkfs->add_flag("--force", mkfs_flags.force, "Erase a device that holds data");
  mkfs->add_flag("--sparse", mkfs_flags.sparse, "Let the image take space only as it is used");
  AddText(mkfs, "--label", "NAME", mkfs_flags.label,
          "A name for the volume, which 'evfs info' shows");
  AddDriver(mkfs, flags);

  std::string size;
  CLI::App* grow = app.add_subcommand("grow", "Enlarge a volume, in use or not");
  AddDevice(grow, "DEVICE", flags);
  AddText(grow, "--size", "SIZE", size,
          "The new size, to which an image is enlarged (the device's)");
  AddDriver(grow, flags);

  std::string image;
  CLI::App* backup = app.add_subcommand("backup", "Copy a volume as it is now, in use or not");
  AddText(backup, "DEVICE", "PATH", flags.device, "Image file or other device")->required();
  AddText(backup, "IMAGE", "PATH", image, "A new file, which will be a volume")->required();
  AddDriver(backup, flags);

  std::vector<std::string> command;
  CLI::App* run = app.add_subcommand("run", "Run a command that sees the volume, then sync");
  AddDevice(run, "--device", flags);
  AddText(run, "--mount", "PATH", flags.mount, "Where the volume appears (EVFS_MOUNT, or /evfs)");
  AddEngineFlags(run, flags);
  run->add_option("COMMAND", command, "The program and its arguments, after --")->type_name("");
  run->positionals_at_end();

  MountFlags mount_flags;
  CLI::App* mount = app.add_subcommand("mount", "Mount the volume in the kernel, through FUSE");
  AddText(mount, "DEVICE", "PATH", flags.device, "Image file or other device")->required();
  AddText(mount, "DIR", "PATH", mount_flags.folder, "The folder to mount it on")->required();
  AddEngineFlags(mount, flags);
  mount->add_flag("--foreground", mount_flags.foreground, "Stay until it is unmounted");
  mount->add_flag("--allow-other", mount_flags.allow_other, "Let other users in, as modes allow");
  mount->add_flag("--kernel-cache", mount_flags.kernel_cache,
                  "Cache data in the kernel too, which may then lag other programs' writes");
  mount->add_flag("--exclusive", mount_flags.exclusive,
                  "Keep all else off the volume, so that the kernel can cache names and data");
  mount
      ->add_option("-o,--options", mount_flags.options,
                   "Options as in fstab, such as ro,allow_other,cache=1G")
      ->type_name("LIST")
      ->allow_extra_args(false);
  // mount(8) passes these on. Sloppiness is not granted, and there is no mtab to leave alone.
  mount->add_flag("-f", mount_flags.fake)->group("");
  mount->add_flag("-n,-s,-v")->group("");
  mount->footer("To end it: fusermount3 -u DIR");

  ServeFlags serve_flags;
  CLI::App* serve = app.add_subcommand("serve", "Run the volume's engine until it is stopped");
  AddDevice(serve, "DEVICE", flags);
  AddEngineFlags(serve, flags);
  serve->add_flag("--background", serve_flags.background,
                  "Return once an engine serves the volume; a new one leaves when unused");
  serve->add_flag("--detached", serve_flags.detached)->group("");

  bool json = false;
  CLI::App* status =
      app.add_subcommand("status", "Describe the engine; exit status 3 if none runs");
  AddDevice(status, "DEVICE", flags);
  bool prometheus = false;
  CLI::Option* as_json = status->add_flag("--json", json, "Print one JSON object");
  status->add_flag("--prometheus", prometheus, "Print metrics in Prometheus's text format")
      ->excludes(as_json);

  CLI::App* info = app.add_subcommand("info", "Show a volume's label, id, format, size and use");
  AddDevice(info, "DEVICE", flags);
  info->add_flag("--json", json, "Print one JSON object");
  AddDriver(info, flags);

  CLI::App* stop =
      app.add_subcommand("stop", "Make everything durable and stop the engine, if any");
  AddDevice(stop, "DEVICE", flags);
  bool if_idle = false;
  stop->add_flag("--if-idle", if_idle, "Fail if a program is attached, and leave the engine be");

  bool repair = false;
  CLI::App* fsck = app.add_subcommand("fsck", "Check a volume that is not in use");
  AddDevice(fsck, "DEVICE", flags);
  fsck->add_flag("--repair", repair, "Mend what is wrong; without this, nothing is written");
  AddDriver(fsck, flags);
  fsck->footer(
      "Exit status: 0 clean, 1 repaired, 4 problems left, 8 could not check, 16 bad usage.");

  TopFlags top_flags;
  CLI::App* top = app.add_subcommand("top", "Watch what the volume and its programs do");
  AddDevice(top, "DEVICE", flags);
  top->add_option("--interval", top_flags.interval_seconds, "Time between updates (1)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.01, 86400.0).description(""));
  top->add_option("--count", top_flags.count, "End after this many updates")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));

  CLI::App* doctor =
      app.add_subcommand("doctor", "Check what each volume needs, and say how to mend each lack");
  AddDevice(doctor, "DEVICE", flags);
  AddEngineFlags(doctor, flags);

  std::string conf;
  for (CLI::App* each : app.get_subcommands({})) {
    AddText(each, "--conf", "FILE", conf, "Settings file (EVFS_CONF)");
  }
  app.footer(kFooter);

  // What follows "run ... --" is not ours to parse.
  char** const end = argv + argc;
  char** rest = end;
  if (argc > 1 && argv[1] == run->get_name()) rest = std::find(argv, end, std::string_view("--"));
  try {
    app.parse(static_cast<int>(rest - argv), argv);
  } catch (const CLI::ParseError& error) {
    return ReportUsage(app, error);
  }
  if (rest != end) command.insert(command.end(), command.empty() ? rest + 1 : rest, end);

  if (!conf.empty()) setenv("EVFS_CONF", conf.c_str(), 1);

  if (backup->parsed()) return BackupCommand(flags, image);
  if (doctor->parsed()) return DoctorCommand(flags);
  if (fsck->parsed()) return FsckCommand(flags, repair);
  if (grow->parsed()) return GrowCommand(flags, size);
  if (info->parsed()) return InfoCommand(flags, json);
  if (mkfs->parsed()) return MkfsCommand(flags, mkfs_flags);
  if (mount->parsed()) return MountCommand(flags, mount_flags);
  if (run->parsed()) return RunCommand(flags, command);
  if (serve->parsed()) return ServeCommand(flags, serve_flags);
  if (status->parsed())
    return StatusCommand(flags, prometheus ? StatusForm::kPrometheus
                                : json     ? StatusForm::kJson
                                           : StatusForm::kText);
  if (top->parsed()) return TopCommand(flags, top_flags);
  return StopCommand(flags, if_idle);
}

}  // namespace
}  // namespace evfs::cli

#ifdef __SANITIZE_THREAD__
// An engine that a program starts gets no TSAN_OPTIONS, and nobody sees its exit status.
extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }
#endif

int main(int argc, char** argv) {
  std::vector<char*> words(argv, argv + argc);
  std::string mount = "mount";
  if (argc > 0 && std::string_view(argv[0]).ends_with("mount.evfs"))
    words.insert(words.begin() + 1, mount.data());
  const evfs::Result<int> exit_status =
      evfs::cli::Dispatch(static_cast<int>(words.size()), words.data());
  if (exit_status.ok()) return *exit_status;
  evfs::LogLine(exit_status.status().message());
  return evfs::cli::kExitFailure;
}
