#include "agentlink/python/archive.h"

asm(".pushsection .rodata\n"
    "kPythonArchiveBegin:\n"
    ".incbin \"" BULKHEAD_PYTHON_ARCHIVE
    "\"\n"
    "kPythonArchiveEnd:\n"
    ".popsection");

extern "C" {
[[gnu::visibility("hidden")]] extern const char kPythonArchiveBegin;
[[gnu::visibility("hidden")]] extern const char kPythonArchiveEnd;
}

namespace bulkhead::agentlink {

std::string_view PythonArchive() { return {&kPythonArchiveBegin, &kPythonArchiveEnd}; }

}  // namespace bulkhead::agentlink
