#include "grad_cam.h"

#include <stdexcept>

#include <thaw/probe/probe.h>

#include "image.h"

namespace resnet {

GradCam grad_cam(ResNet18& model, const torch::Tensor& image, const std::string& layer,
                 std::optional<int64_t> label) {
  auto probe = thaw::probe(model, {{"layer", layer}}, {.detach = true, .gradients = true});
  const torch::Tensor logits = model.forward(image.unsqueeze(0))[0];
  const torch::Tensor features = probe["layer"][0];  // [channels, height, width]
  if (features.dim() != 3) {
    throw std::runtime_error("the output of \"" + layer + "\" has no height and width");
  }
  const int64_t explained = label.value_or(logits.argmax().item<int64_t>());
  logits[explained].backward();
  model.zero_grad();

  // A channel weighs as much as the class's logit rises with it, on average over the image.
  const torch::Tensor weights = probe.gradient("layer")[0].mean({1, 2}, /*keepdim=*/true);
  const torch::Tensor heat = (weights * features).sum(0).relu();
  return {.probabilities = logits.detach().softmax(0),
          .label = explained,
          .heat = heat / heat.max().clamp_min(1e-30)};
}

torch::Tensor draw_heat(const torch::Tensor& image, const torch::Tensor& heat) {
  const torch::Tensor level = resize(heat, image.size(1), image.size(2)).clamp(0, 1);
  // From black through red and yellow towards white, so that brightness rises with the heat.
  const torch::Tensor colour =
      torch::stack({2.5 * level, 2.5 * level - 1.25, 2.5 * level - 2.2}).clamp(0, 1);
  return torch::cat({image, torch::lerp(image.mean(0, /*keepdim=*/true), colour, 0.6)}, 2);
}

}  // namespace resnet
