// The part of attachment.h that passes files on to other processes.
#include "evfs/client/runtime/complaints.h"
#include "evfs/client/session/attachment.h"

namespace evfs::client {
namespace {

constexpr shm::Hello kForChild = {.node = {}, .number = shm::kOnlySession};

}  // namespace

Result<Heir> Attachment::MakeHeir(const shm::Hello& hello) const {
  TRY_ASSIGN(Greeting greeting, Greet(hello));
  TRY_ASSIGN(Pages pages, MapSession(greeting, reader_.view()));
  return Heir{std::move(greeting), std::move(pages)};
}

Result<std::optional<Heir>> Attachment::PrepareFork() {
  const uint64_t fingerprint = files_.Fingerprint();
  const bool again = fingerprint == fingerprint_ && files_.any_open();
  if (again && lends_) return std::nullopt;
  fingerprint_ = fingerprint;
  StopLending();
  TRY_ASSIGN(Heir heir, MakeHeir(kForChild));
  // Before the copy, so that a thread which closes a file after that ends the loan.
  lends_ = again;
  FileTable::HandOver(files_).CopyAll(heir.session());
  if (!again) return heir;

  heir.greeting.regions = {};
  Result<OwnFd> socket = OwnFd::Keep(std::move(heir.greeting.socket));
  lends_ = socket.ok();
  TRY_ASSIGN(lent_socket_, socket);
  heir.session().pid = shm::SessionMemory::kNoProcess;
  lent_session_ = std::move(heir.pages);
  return std::nullopt;
}

Result<shm::SessionMemory*> Attachment::Become(std::optional<Heir> heir) {
  socket_.Close();
  device_.LeaveToParent();
  fingerprint_ = 0;
  if (heir) {
    queue_pairs_.Reset();
    TRY(TakeSession(heir->greeting, std::move(heir->pages)));
  } else {
    lends_ = false;
    socket_ = std::exchange(lent_socket_, {});
    // Most children exec or end before they need their own, so the parent's stays mapped till then.
    std::swap(session_, lent_session_);
    stop_borrowing_ = StopBorrowing;
  }
  return session_.get<shm::SessionMemory>();
}

void Attachment::StopBorrowing(const Connection& connection) {
  auto& self = static_cast<Attachment&>(const_cast<Connection&>(connection));
  const Exclusive exclusive;
  if (!self.borrows() || std::exchange(self.making_own_session_, true)) return;
  // This may come deep in a call from a signal handler, whose stack is small.
  alignas(16) EVFS_TABLE static constinit std::byte stack[64 * kKiB] = {};
  const auto make = [](void* erased) {
    static_cast<Attachment*>(erased)->MakeOwnSession();
    return 0L;
  };
  CallOnStack(&self, make, std::end(stack));
  self.making_own_session_ = false;
  self.stop_borrowing_.store(nullptr, std::memory_order_release);
}

void Attachment::MakeOwnSession() {
  queue_pairs_.Reset();
  lent_session_ = {};
  Result<Heir> own = MakeHeir(kForChild);
  Status made = own.status();
  if (made.ok()) {
    FileTable::HandOver(files_).CopyAll(own->session());
    socket_.Close();
    made = TakeSession(own->greeting, std::move(own->pages));
  }
  if (made.ok()) return;
  if (alive()) {
    Complain("cannot take over the parent's files on ", settings().device.view(), ": ",
             made.message(), "; check 'ulimit -a', and open them again");
  }
  Retire();
}

}  // namespace evfs::client
