#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::imports {

inline constexpr int kMaxSymlinks = 40;  // On the way to one file, as in Linux.

// The pieces between separators, less the empty ones.
std::vector<std::string> Split(std::string_view text, char separator);

// Without the white space at either end.
std::string Trimmed(std::string_view text);

// Whether `path` is `folder` or lies in it. Both are absolute and normal.
bool IsWithin(const std::filesystem::path& path, const std::filesystem::path& folder);

// `folder`, then each folder above it.
std::vector<std::filesystem::path> Upwards(std::filesystem::path folder);

// These follow symlinks, and take what cannot be reached to be missing.
bool IsFile(const std::filesystem::path& path);
bool IsFolder(const std::filesystem::path& path);
bool IsProgram(const std::filesystem::path& path);
std::vector<std::string> NamesIn(const std::filesystem::path& folder);
// The text of a small file, or nothing.
std::string TextOf(const std::filesystem::path& file);

// The programs of that name in the absolute folders of a PATH, in its order.
std::vector<std::filesystem::path> ProgramsOnPath(std::string_view name, std::string_view path);

}  // namespace bulkhead::imports
