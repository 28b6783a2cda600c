// The process's sessions with engines. All handles on one volume share one. Any thread.
#pragma once

#include <atomic>
#include <span>
#include <utility>

#include "evfs/client/session/attachment.h"

namespace evfs::api {

class AttachmentUse;

class SharedAttachment {
 public:
  // On a failure, `message` has the cause.
  static Result<AttachmentUse> Join(const client::VolumeSettings& settings,
                                    client::SettingText& message);

  explicit SharedAttachment(const client::VolumeSettings& settings) : settings_(settings) {}

  client::Attachment& attachment() const { return *attachment_; }

 private:
  friend class AttachmentUse;

  static SharedAttachment* FindLive(const client::VolumeSettings& settings);
  static void AbandonAll();
  Status Start(client::SettingText& message);
  void End();

  const client::VolumeSettings settings_;
  sockaddr_un address_ = {};
  client::Attachment* attachment_ = nullptr;
  SharedAttachment* next_ = nullptr;
  // On a line of its own, since every call reads what is above.
  alignas(kCacheLineBytes) std::atomic<uint64_t> uses_ = 1;
};

// Keeps a session. The last one to go ends it.
class AttachmentUse {
 public:
  AttachmentUse(const AttachmentUse& other) : session_(other.session_) { ++session_->uses_; }
  AttachmentUse(AttachmentUse&& other) noexcept
      : session_(std::exchange(other.session_, nullptr)) {}
  ~AttachmentUse() {
    if (session_ != nullptr && --session_->uses_ == 0) session_->End();
  }

  SharedAttachment* operator->() const { return session_; }

 private:
  friend class SharedAttachment;
  explicit AttachmentUse(SharedAttachment* counted) : session_(counted) {}

  SharedAttachment* session_;
};

}  // namespace evfs::api
