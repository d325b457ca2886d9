#pragma once

#include <filesystem>
#include <memory>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/life.h"

namespace bulkhead::sandbox {

// A Life on any back end: all that is said to a supervisor, and what is made of its answers.
// `home` is $BULKHEAD_HOME.
std::unique_ptr<Life> StartLife(Loop& loop, Backend& backend, const std::filesystem::path& home,
                                LifeSpec spec, LifeEvents events);
std::unique_ptr<Life> AdoptLife(Loop& loop, Backend& backend, LifeSpec spec, LifeEvents events);

}  // namespace bulkhead::sandbox
