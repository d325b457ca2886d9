#include "broker/asio.h"

#include <boost/asio/impl/src.hpp>
