#include "broker/sessions/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "base/text.h"

namespace bulkhead::sessions {
namespace {

class JsonFormatter : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const spdlog::string_view_t level = spdlog::level::to_string_view(entry.level);
    const std::string line =
        JsonLogLine({level.data(), level.size()}, {entry.payload.data(), entry.payload.size()});
    out.append(line.data(), line.data() + line.size());
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<JsonFormatter>();
  }
};

const std::shared_ptr<spdlog::logger>& BrokerLogger() {
  static const auto logger =
      std::make_shared<spdlog::logger>("broker", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return logger;
}

void Log(spdlog::level::level_enum level, std::string_view text) {
  BrokerLogger()->log(level, spdlog::string_view_t(Printable(text)));
}

}  // namespace

void StartLog(LogFormat format) {
  if (format == LogFormat::kJson) BrokerLogger()->set_formatter(std::make_unique<JsonFormatter>());
  spdlog::set_default_logger(BrokerLogger());
}

void LogInfo(std::string_view text) { Log(spdlog::level::info, text); }
void LogError(std::string_view text) { Log(spdlog::level::err, text); }

}  // namespace bulkhead::sessions
