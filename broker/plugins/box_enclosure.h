#pragma once

#include "broker/plugins/boxes.h"
#include "broker/plugins/lease.h"

namespace bulkhead::plugins {

std::unique_ptr<BoxEnclosure> EncloseLease(Loop& loop, std::shared_ptr<Lease> lease,
                                           const topologies::Agent& agent,
                                           limits::EnclosureEvents events);

}  // namespace bulkhead::plugins
