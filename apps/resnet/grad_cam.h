// Grad-CAM (Selvaraju et al., 2017): which places in an image speak for a class.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "resnet.h"

namespace resnet {

struct GradCam {
  torch::Tensor probabilities;  ///< [classes]
  int64_t label = 0;            ///< The class that is explained.
  torch::Tensor heat;           ///< The layer's [height, width], from 0 to 1.
};

/// `image` is [3, height, width], normalised. Without a `label` the likeliest class is explained.
GradCam grad_cam(ResNet18& model, const torch::Tensor& image, const std::string& layer,
                 std::optional<int64_t> label = std::nullopt);

/// The image, and beside it the image in grey with the heat painted over it.
torch::Tensor draw_heat(const torch::Tensor& image, const torch::Tensor& heat);

}  // namespace resnet
