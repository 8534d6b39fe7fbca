// thaw-resnet gradcam

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <stdexcept>

#include <thaw/core/device.h>
#include <thaw/formats/read.h>
#include <thaw/inspect/summary.h>
#include <thaw/weights/load.h>

#include "commands.h"
#include "grad_cam.h"
#include "image.h"

namespace resnet {
namespace {

/// Keeps the proportions. The shorter side becomes `side`, unless the longer would pass 4 * side.
torch::Tensor scale_to(const torch::Tensor& image, double side) {
  const auto height = static_cast<double>(image.size(1));
  const auto width = static_cast<double>(image.size(2));
  const double scale = std::min(side / std::min(height, width), 4 * side / std::max(height, width));
  const auto scaled = [&](double size) { return std::max<int64_t>(1, std::lround(size * scale)); };
  return resize(image, scaled(height), scaled(width)).clamp(0, 1);
}

}  // namespace

void explain(const ExplainArguments& arguments) {
  const torch::Tensor image = read_image(arguments.image);
  if (std::filesystem::exists(arguments.out) &&
      std::filesystem::equivalent(arguments.out, arguments.image)) {
    throw std::runtime_error("--out would overwrite the image itself");
  }

  const thaw::DeviceScope device(arguments.device);
  ResNet18 model;
  model.to(thaw::current_device());
  thaw::load_state_dict(model, thaw::read_state_dict(arguments.weights));
  model.eval();

  const torch::Tensor input = normalise(scale_to(image, 224).to(thaw::current_device()));
  const GradCam cam = grad_cam(model, input, arguments.layer, arguments.label);
  write_png(arguments.out, draw_heat(scale_to(image, 336), cam.heat.cpu()));

  std::cout << thaw::summary(model, [&] { model.forward(input.unsqueeze(0)); }, {.depth = 1});
  std::printf("\nImageNet class  Probability\n");
  const auto [probabilities, labels] = cam.probabilities.topk(5);
  for (int64_t i = 0; i < labels.size(0); ++i) {
    std::printf("%14d  %11.3f\n", labels[i].item<int>(), probabilities[i].item<double>());
  }
  std::cout << "\nWrote the map of class " << cam.label << " to " << arguments.out.string() << '\n';
}

}  // namespace resnet
