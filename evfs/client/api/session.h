// The process's sessions with engines. All handles on one volume share one. Any thread.
#pragma once

#include <atomic>
#include <span>
#include <utility>

#include "evfs/client/attachment.h"

namespace evfs::api {

class SessionUse;

class Session {
 public:
  // On a failure, `message` has the cause.
  static Result<SessionUse> Join(const client::VolumeSettings& settings,
                                 client::SettingText& message);

  explicit Session(const client::VolumeSettings& settings) : settings_(settings) {}

  client::Attachment& attachment() const { return *attachment_; }

 private:
  friend class SessionUse;

  static Session* FindLive(const client::VolumeSettings& settings);
  static void AbandonAll();
  Status Start(client::SettingText& message);
  void End();

  const client::VolumeSettings settings_;
  sockaddr_un address_ = {};
  client::Attachment* attachment_ = nullptr;
  Session* next_ = nullptr;
  // On a line of its own, since every call reads what is above.
  alignas(kCacheLineBytes) std::atomic<uint64_t> uses_ = 1;
};

// Keeps a session. The last one to go ends it.
class SessionUse {
 public:
  SessionUse(const SessionUse& other) : session_(other.session_) { ++session_->uses_; }
  SessionUse(SessionUse&& other) noexcept : session_(std::exchange(other.session_, nullptr)) {}
  ~SessionUse() {
    if (session_ != nullptr && --session_->uses_ == 0) session_->End();
  }

  Session* operator->() const { return session_; }

 private:
  friend class Session;
  explicit SessionUse(Session* counted) : session_(counted) {}

  Session* session_;
};

}  // namespace evfs::api
