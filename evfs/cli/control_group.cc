#include "evfs/cli/control_group.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace evfs::cli {

void LeaveServiceGroup() {
  namespace fs = std::filesystem;
  std::ifstream groups("/proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH. Version 2 has one line, with no controllers.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (!controllers.empty() && controllers != "name=systemd") continue;
    fs::path unit = group;
    const auto is_unit = [&unit] {
      return unit.extension() == ".service" || unit.extension() == ".scope" ||
             unit.extension() == ".mount";
    };
    while (unit.has_relative_path() && !is_unit()) unit = unit.parent_path();
    // A user's manager stays for as long as anything of theirs does.
    if (!is_unit() || unit.filename().native().starts_with("user@")) continue;
    const bool mixed = access("/sys/fs/cgroup/unified", F_OK) == 0;
    const fs::path top = !controllers.empty() ? "/sys/fs/cgroup/systemd"
                         : mixed              ? "/sys/fs/cgroup/unified"
                                              : "/sys/fs/cgroup";
    const fs::path beside = top / unit.parent_path().relative_path() / "evfs-engines";
    mkdir(beside.c_str(), 0755);
    std::fstream(beside / "cgroup.procs", std::ios::in | std::ios::out) << "0";
  }
}

}  // namespace evfs::cli
