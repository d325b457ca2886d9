#pragma once

#include <stdexcept>

#include "base/result.h"

namespace bulkhead {

// The value of a call that must succeed.
template <class T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace bulkhead
