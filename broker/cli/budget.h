#pragma once

#include <span>

#include "broker/cli/style.h"
#include "broker/core/reports.h"

namespace bulkhead::cli {

// A table of what each has used of its limits, and a line for each that is spent.
std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style);

}  // namespace bulkhead::cli
