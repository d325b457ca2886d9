#include "broker/host/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/text.h"

namespace bulkhead::host {
namespace {

void Log(spdlog::level::level_enum level, std::string_view text) {
  static spdlog::logger logger("broker", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.log(level, spdlog::string_view_t(Printable(text)));
}

}  // namespace

void LogInfo(std::string_view text) { Log(spdlog::level::info, text); }
void LogError(std::string_view text) { Log(spdlog::level::err, text); }

}  // namespace bulkhead::host
