#pragma once

// The tables that commands such as `ps` print.

#include <string>
#include <vector>

#include "frontends/cli/console.h"

namespace bulkhead::cli {

// Columns of text. Only the last may hold more than ASCII, or it will not line up.
class TextTable {
 public:
  struct Cell {
    std::string text;  // Any bytes. An empty cell shows as "-", so that awk counts it.
    Tone tone = Tone::kPlain;
  };

  explicit TextTable(const std::vector<std::string>& headings);

  void Add(std::vector<Cell> row);
  std::string Render(const Style& style) const;

 private:
  std::vector<size_t> widths_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace bulkhead::cli
