#include "bench/place.h"

#include <sstream>
#include <stdexcept>

namespace evfs::bench {

std::string Checked(const test::Outcome& outcome) {
  if (outcome.ok()) return outcome.out;
  std::ostringstream text;
  text << outcome;
  throw std::runtime_error(text.str());
}

Place::Place(const std::string& driver, const std::string& parent)
    : driver_(driver), sandbox_(driver, parent) {
  sandbox_.environment()["EVFS_CACHE"] = "2G";
  if (is_evfs()) Checked(sandbox_.Format("8G"));
}

std::string Place::name() const {
  if (is_evfs()) return "EvFS " + driver_;
  const std::string types = Run({"findmnt", "-no", "FSTYPE", "--target", sandbox_.kernel_dir()});
  return types.substr(0, types.find('\n'));
}

std::string Place::folder() const {
  return (is_evfs() ? sandbox_.mount() : sandbox_.kernel_dir()) + "/work";
}

void Place::Reset() {
  if (is_evfs() && !sandbox_.EngineNumber("pid")) sandbox_.Serve();
  Run({"rm", "-rf", folder()});
  Run({"mkdir", folder()});
  Run({"sync", "--file-system", folder()});
}

std::string Place::Run(test::Arguments arguments) const {
  test::Command command = sandbox_.PreloadedCommand(std::move(arguments));
  if (!is_evfs()) command.environment.erase("LD_PRELOAD");
  command.timeout = std::chrono::minutes(20);
  return Checked(test::Execute(command));
}

}  // namespace evfs::bench
