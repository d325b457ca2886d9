#include "base/version.h"

namespace bulkhead {

std::string_view Version() { return BULKHEAD_VERSION; }

}  // namespace bulkhead
