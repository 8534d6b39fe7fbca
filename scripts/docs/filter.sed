# What Doxygen reads in place of a header. No line moves.

# The // comment at the top is the file's description.
1,\%^#pragma once% s%^//%///%
1 s%^///%/// @header%

# Doxygen cannot place a specialisation of libtorch's details, so it is hidden with thaw's own.
s%^struct torch::detail::.*;%struct detail {};%
