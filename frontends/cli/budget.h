#pragma once

#include <span>

#include "frontends/cli/style.h"
#include "protocol/control/reports.h"

namespace bulkhead::cli {

// A table of what each has used of its limits, and a line for each that is spent.
std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style);

}  // namespace bulkhead::cli
