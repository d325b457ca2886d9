#pragma once

// How failure is reported. Whatever an agent, a file or the disk can cause is a Result, and a
// broken invariant is a BH_CHECK.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace bulkhead {

// What kind of thing went wrong. The names from CodeName are part of the wire.
enum class Code {
  kFailed,       // Anything without a better code.
  kInvalid,      // Bad usage or input.
  kUnsupported,  // An unknown operation, field or format version.
  kTooLarge,     // Over one of the limits.
  kDenied,       // No link or grant allows it.
  kTimeout,
  kFull,  // There was no room before the timeout.
  kNotFound,
  kNotHeld,   // The message has gone to another reader, or is settled.
  kConflict,  // A board key is at another version, or a name is taken.
  kGone,      // The receiver has exited for good.
  kDead,      // The message became a dead letter.
  kCancelled,
  kStopped,      // The session is not running.
  kStorage,      // The disk refused a write, or holds damaged data.
  kUnavailable,  // The broker cannot be reached.
  kRejected,     // A person did not approve the message.
  kDeadlock,     // The wait would close a cycle that nobody can leave.
};

std::string_view CodeName(Code code);
Code CodeFromName(std::string_view name);  // kFailed for a name from a newer version.
int ExitCodeFor(Code code);                // What the CLIs exit with.

// The message names the cause and, where there is one, the fix.
struct Error {
  Code code = Code::kFailed;
  std::string message;
  int number = 0;  // The errno, if a system call failed in this process.
};

[[noreturn, gnu::cold]] void FailCheck(const char* condition, const char* file, int line);

// For broken invariants. It stays on in release builds, so no input may be able to reach one.
#define BH_CHECK(condition) \
  ((condition) ? void() : ::bulkhead::FailCheck(#condition, __FILE__, __LINE__))

template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
  requires std::is_convertible_v<U, T> Result(U&& value)
      : state_(std::in_place_index<0>, std::forward<U>(value)) {}                          // NOLINT
  [[gnu::cold]] Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}  // NOLINT

  bool ok() const { return state_.index() == 0; }
  explicit operator bool() const { return ok(); }

  T& operator*() & { return *operator->(); }
  const T& operator*() const& { return *operator->(); }
  T&& operator*() && { return std::move(*operator->()); }
  T* operator->() {
    BH_CHECK(ok());
    return std::get_if<0>(&state_);
  }
  const T* operator->() const {
    BH_CHECK(ok());
    return std::get_if<0>(&state_);
  }
  const Error& error() const {
    BH_CHECK(!ok());
    return *std::get_if<1>(&state_);
  }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  [[gnu::cold]] Result(Error error) : error_(std::move(error)) {}  // NOLINT

  bool ok() const { return !error_; }
  explicit operator bool() const { return ok(); }
  const Error& error() const {
    BH_CHECK(!ok());
    return *error_;
  }

 private:
  std::optional<Error> error_;
};

#define BH_JOIN_(a, b) a##b
#define BH_JOIN(a, b) BH_JOIN_(a, b)

// Returns the error of a failed Result from the enclosing function.
#define BH_TRY(expression) BH_TRY_(BH_JOIN(tried_, __LINE__), expression)
#define BH_TRY_(result, expression)                                   \
  do {                                                                \
    if (auto&& result = (expression); !result) return result.error(); \
  } while (false)

// BH_TRY that also moves the value of a success: BH_ASSIGN(Fd file, Open(path));
#define BH_ASSIGN(target, expression) BH_ASSIGN_(BH_JOIN(result_, __LINE__), target, expression)
#define BH_ASSIGN_(result, target, expression) \
  auto result = (expression);                  \
  if (!result) return result.error();          \
  target = std::move(*result)

}  // namespace bulkhead
