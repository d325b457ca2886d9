#pragma once

#include "broker/sandboxes/providers/boxes.h"
#include "broker/sandboxes/providers/lease.h"

namespace bulkhead::providers {

std::unique_ptr<BoxEnclosure> EncloseLease(Loop& loop, std::shared_ptr<Lease> lease,
                                           const topologies::Agent& agent,
                                           cgroups::EnclosureEvents events);

}  // namespace bulkhead::providers
