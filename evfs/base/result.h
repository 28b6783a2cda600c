// The one error type. Header-only, and free of allocation unless a message is attached, so the
// preload library uses it too.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace evfs {

// Success, or an errno value with an optional message for people.
class [[nodiscard]] Status {
 public:
  Status() = default;
  explicit Status(int code) : code_(code) {}
  // `message` names the thing, the cause and the way out, in one line.
  Status(int code, std::string_view message)
      : code_(code), message_(strndup(message.data(), message.size())) {}

  Status(const Status& other)
      : code_(other.code_),
        message_(other.message_ != nullptr ? strdup(other.message_) : nullptr) {}
  Status(Status&& other) noexcept
      : code_(other.code_), message_(std::exchange(other.message_, nullptr)) {}
  Status& operator=(Status other) noexcept {
    std::swap(code_, other.code_);
    std::swap(message_, other.message_);
    return *this;
  }
  ~Status() {
    if (message_ != nullptr) free(message_);
  }

  bool ok() const { return code_ == 0; }
  int code() const { return code_; }
  // The attached message, or else the text of the errno value.
  const char* message() const {
    if (message_ != nullptr) return message_;
    const char* text = strerrordesc_np(code_);
    return text != nullptr ? text : "Unknown error";
  }
  const Status& status() const { return *this; }

 private:
  int code_ = 0;
  char* message_ = nullptr;
};

// A value, or the failed Status that says why there is none.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(Status failure) : status_(std::move(failure)) {}
  template <typename U = T>
    requires std::is_convertible_v<U, T> && (!std::is_same_v<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}

  bool ok() const { return value_.has_value(); }
  int code() const { return status_.code(); }
  const Status& status() const { return status_; }

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace evfs

#define EVFS_JOIN_TOKENS(a, b) a##b
#define EVFS_JOIN(a, b) EVFS_JOIN_TOKENS(a, b)
#define EVFS_TRY_WITH(leave, ...)                         \
  if (auto evfs_tried = (__VA_ARGS__); evfs_tried.ok()) { \
  } else                                                  \
    leave evfs_tried.status()
#define EVFS_ASSIGN_WITH(leave, result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) leave result.status();           \
  target = std::move(*result)

// Leave the function (or coroutine) with the failure of a Status or a Result.
#define TRY(...)                        \
  do {                                  \
    EVFS_TRY_WITH(return, __VA_ARGS__); \
  } while (false)
#define CO_TRY(...)                        \
  do {                                     \
    EVFS_TRY_WITH(co_return, __VA_ARGS__); \
  } while (false)
// The same, keeping the value: TRY_ASSIGN(auto size, Measure());
#define TRY_ASSIGN(target, ...) \
  EVFS_ASSIGN_WITH(return, EVFS_JOIN(evfs_result_, __COUNTER__), target, __VA_ARGS__)
#define CO_TRY_ASSIGN(target, ...) \
  EVFS_ASSIGN_WITH(co_return, EVFS_JOIN(evfs_result_, __COUNTER__), target, __VA_ARGS__)
