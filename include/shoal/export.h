#pragma once

/// Marks what the shared library exports. Everything else in it is hidden.
#define SHOAL_API [[gnu::visibility("default")]]
