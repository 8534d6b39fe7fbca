# What Doxygen reads in place of a header. No line moves.

# The // comment at the top is the file's description.
1,\%^#pragma once% s%^//%///%
1 s%^///%/// @header%

# The holders that macros declare.
s|^THAW_MODULE(\([A-Za-z0-9]*\));|/** The holder of a hookable \1Impl. */ class \1 {};|
s|^THAW_HOLDER(\([A-Za-z0-9]*\), \(.*\));|/** The holder of a \2. */ class \1 {};|
s|^THAW_TWIN(\([A-Za-z0-9]*\));|/** The hookable twin of `torch::nn::\1`. */ class \1 {};|
