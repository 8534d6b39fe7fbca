// thaw's symbols are hidden unless they are marked with THAW_API.
#pragma once

#define THAW_API __attribute__((visibility("default")))
