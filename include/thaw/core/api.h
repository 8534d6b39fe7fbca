// thaw's symbols are hidden unless they are marked with THAW_API.
#pragma once

#define THAW_API __attribute__((visibility("default")))

// For a handle's class. GCC 12 cannot parse the two styles of attribute side by side.
#define THAW_API_NODISCARD [[nodiscard, gnu::visibility("default")]]
