#include "protocol/wire/dispatch.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::wire {

Error UnknownOp(std::string_view op, const std::vector<std::string>& known) {
  return Fail(Code::kUnsupported, "unknown op \"{}\"{}", Excerpt(op), DidYouMean(op, known));
}

}  // namespace bulkhead::wire
