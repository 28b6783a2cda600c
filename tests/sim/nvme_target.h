// SPDK's NVMe/TCP target on loopback, serving a file. Header-only, for unit and end-to-end tests.
#pragma once

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

#include "evfs/base/unique_fd.h"

namespace evfs::test {

// A loopback port that nothing else can take, and that refuses connections until it is listened on.
class LoopbackPort {
 public:
  LoopbackPort() {
    const int on = 1;
    setsockopt(fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    socklen_t size = sizeof(address_);
    if (bind(fd(), address(), size) != 0 || getsockname(fd(), address(), &size) != 0) std::abort();
  }

  int fd() const { return fd_.get(); }
  uint16_t number() const { return ntohs(address_.sin_port); }
  bool Accepts() {
    const UniqueFd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    return connect(client.get(), address(), sizeof(address_)) == 0;
  }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  UniqueFd fd_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address_{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
};

class NvmeTarget {
 public:
  static constexpr char kNqn[] = "nqn.2026-01.test.evfs:disk";
  static constexpr char kWhyMissing[] = "SPDK's nvmf_tgt is not in SPDK_BIN_DIR";

  // Empty if there is none.
  static std::string Program() {
    const char* folder = getenv("SPDK_BIN_DIR");
    const std::string path = fmt::format("{}/nvmf_tgt", folder != nullptr ? folder : "");
    return folder != nullptr && access(path.c_str(), X_OK) == 0 ? path : "";
  }

  // Its configuration and its log are put next to `file`.
  NvmeTarget(std::string file, unsigned sector_bytes) : file_(std::move(file)) {
    std::ofstream(file_ + ".json") << fmt::format(R"({{"subsystems": [
      {{"subsystem": "bdev", "config": [{{"method": "bdev_aio_create",
        "params": {{"name": "disk", "filename": "{0}", "block_size": {1}}}}}]}},
      {{"subsystem": "nvmf", "config": [
        {{"method": "nvmf_create_transport", "params": {{"trtype": "tcp"}}}},
        {{"method": "nvmf_create_subsystem", "params": {{"nqn": "{2}", "allow_any_host": true}}}},
        {{"method": "nvmf_subsystem_add_ns", "params": {{"nqn": "{2}", "namespace":
          {{"bdev_name": "disk", "uuid": "65766673-0000-4000-8000-{3:012x}"}}}}}},
        {{"method": "nvmf_subsystem_add_listener", "params": {{"nqn": "{2}", "listen_address":
          {{"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "{3}"}}}}}}]}}]}})",
                                                  file_, sector_bytes, kNqn, port_.number());
  }
  NvmeTarget(const NvmeTarget&) = delete;
  NvmeTarget& operator=(const NvmeTarget&) = delete;
  ~NvmeTarget() { Kill(); }

  std::string device() const {
    return fmt::format("nvme:tcp://127.0.0.1:{}/{}", port_.number(), kNqn);
  }
  // SPDK's call that makes it the bdev "targetn1".
  std::string AttachCall() const {
    return fmt::format(R"({{"method": "bdev_nvme_attach_controller", "params": {{"name": "target",
        "trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "{}", "subnqn": "{}"}}}})",
                       port_.number(), kNqn);
  }
  pid_t pid() const { return pid_; }

  // Returns whether it came to accept connections. It dies with the caller.
  bool Start() {
    const std::string program = Program();
    const std::string config = file_ + ".json";
    const std::string log = file_ + ".log";
    const std::string cores = fmt::format("--lcores=0@{}", sched_getcpu());
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDOUT_FILENO);
      dup2(STDOUT_FILENO, STDERR_FILENO);
      setenv("RUNTIME_DIRECTORY", "/dev/null", 1);
      execl(program.c_str(), "nvmf_tgt", "--no-huge", "--mem-size=768", "--no-pci", cores.c_str(),
            "--no-rpc-server", "--num-trace-entries=0", "--disable-cpumask-locks",
            "--interrupt-mode", "--json", config.c_str(), nullptr);
      _exit(127);
    }
    for (int tries = 0; tries < 3000 && waitpid(pid_, nullptr, WNOHANG) == 0; ++tries) {
      if (port_.Accepts() && Configured()) return true;
      usleep(10'000);
    }
    return false;
  }

  void Kill() {
    if (pid_ > 0 && waitpid(pid_, nullptr, WNOHANG) == 0 && kill(pid_, SIGKILL) == 0) {
      waitpid(pid_, nullptr, 0);
    }
    pid_ = -1;
  }

 private:
  // SPDK holds a socket for as long as it applies its configuration.
  bool Configured() const {
    std::ifstream sockets("/proc/net/unix");
    const std::string name = fmt::format("spdk.sock.{}_", pid_);
    for (std::string line; std::getline(sockets, line);) {
      if (line.find(name) != std::string::npos) return false;
    }
    return true;
  }

  std::string file_;
  LoopbackPort port_;
  pid_t pid_ = -1;
};

}  // namespace evfs::test
