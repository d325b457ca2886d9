#include "frontends/cli/table.h"

#include <algorithm>

#include "base/result.h"
#include "base/text.h"

namespace bulkhead::cli {

TextTable::TextTable(const std::vector<std::string>& headings) : widths_(headings.size()) {
  std::vector<Cell> row;
  row.reserve(headings.size());
  for (const std::string& heading : headings) row.push_back({heading, Tone::kBold});
  Add(std::move(row));
}

void TextTable::Add(std::vector<Cell> row) {
  BH_CHECK(row.size() == widths_.size());
  for (size_t column = 0; column < row.size(); ++column) {
    std::string& text = row[column].text;
    text = text.empty() ? "-" : Printable(text);
    widths_[column] = std::max(widths_[column], text.size());
  }
  rows_.push_back(std::move(row));
}

std::string TextTable::Render(const Style& style) const {
  std::string lines;
  for (const std::vector<Cell>& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      lines += style.Paint(cell.tone, cell.text);
      if (column + 1 < row.size()) lines.append(widths_[column] - cell.text.size() + 2, ' ');
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace bulkhead::cli
