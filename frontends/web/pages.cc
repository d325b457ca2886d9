// The dashboard's files, which are built into the program.

#include <cstring>

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/handlers.h"

// Each is its name, a NUL, four bytes of size and its content. An empty name ends them.
extern "C" const char bulkhead_web_files[];  // NOLINT(*-naming, *-c-arrays): the assembler's.

namespace bulkhead::web {
namespace {

std::optional<std::string> FindBuiltIn(std::string_view wanted) {
  for (const char* next = bulkhead_web_files; *next != '\0';) {
    const std::string_view name = next;
    uint32_t size = 0;
    std::memcpy(&size, next + name.size() + 1, sizeof size);
    next += name.size() + 1 + sizeof size;
    if (name == wanted) return std::string(next, size);
    next += size;
  }
  return std::nullopt;
}

// $BULKHEAD_DASHBOARD is for working on the dashboard without building.
std::optional<std::string> FindPage(const std::string& name) {
  const char* folder = std::getenv("BULKHEAD_DASHBOARD");
  if (folder == nullptr) return FindBuiltIn("dashboard/" + name);
  if (name.find("..") != std::string::npos) return std::nullopt;
  Result<std::string> content = ReadFile(Format("{}/{}", folder, name), 64 * kMiB);
  return content ? std::optional(std::move(*content)) : std::nullopt;
}

std::string_view MediaTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".png")) return "image/png";
  return name.ends_with(".woff2") ? "font/woff2" : "text/plain; charset=utf-8";
}

}  // namespace

Result<void> SendPage(HttpExchange& exchange, const Target& target) {
  std::string name = Join(target.path, "/");
  if (name.empty()) name = "index.html";
  const std::string& method = exchange.head().method;
  const std::optional<std::string> page = FindPage(name);
  if (!page || (method != "GET" && method != "HEAD")) {
    return Fail(Code::kNotFound, "there is no route {} /{}; /v1/openapi.yaml lists them",
                Excerpt(method), Excerpt(name));
  }
  // xterm.js writes <style> elements. Some browsers do not take a WebSocket for 'self'.
  exchange.AddHeader(
      "Content-Security-Policy",
      Format("default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
             "img-src 'self' data: blob:; font-src 'self'; connect-src 'self' ws://{0} wss://{0}; "
             "worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
             exchange.Header("host").value_or("")));
  exchange.AddHeader("Cross-Origin-Opener-Policy", "same-origin");
  exchange.AddHeader("Cross-Origin-Resource-Policy", "same-origin");
  return exchange.Respond(200, MediaTypeOf(name), *page);
}

}  // namespace bulkhead::web
