#pragma once

#include <shoal/error.h>
#include <shoal/grad_sync.h>
#include <shoal/group.h>
#include <shoal/launcher.h>
#include <shoal/pool.h>
#include <shoal/setup.h>
#include <shoal/shared_array.h>
#include <shoal/tile.h>
#include <shoal/types.h>
#include <shoal/work.h>
