// Cameras store a photograph as the sensor saw it, with a tag that says how to turn it.
#pragma once

#include <string_view>

namespace resnet {

/// The EXIF orientation of a JPEG file, from 1 to 8. It is 1, upright, if none can be read.
int exif_orientation(std::string_view jpeg);

}  // namespace resnet
