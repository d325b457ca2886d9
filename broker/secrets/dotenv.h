#pragma once

// Reads the .env file that --secrets names.

#include <string_view>

#include "base/path.h"
#include "base/result.h"
#include "broker/secrets/secrets.h"

namespace bulkhead::secrets {

// Parses lines of NAME=VALUE, with `export`, quotes and comments. Nothing is expanded. The error is
// "path:line: message", and quotes nothing from the file.
Result<Secrets> ParseDotenv(std::string_view bytes, const fs::path& path);

// `path` may be a pipe, as from <(command).
Result<Secrets> ReadDotenv(const fs::path& path);

}  // namespace bulkhead::secrets
