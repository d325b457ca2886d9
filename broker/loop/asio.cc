#include "broker/loop/asio.h"

#include <boost/asio/impl/src.hpp>
