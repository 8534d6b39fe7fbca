#include "resnet.h"

#include <thaw/formats/read.h>
#include <thaw/probe/probe.h>
#include <thaw/weights/load.h>

#include "grad_cam.h"
#include "support/testing.h"

TEST_CASE("probes of the unmodified ResNet-18 see what PyTorch's hooks see", "[hub]") {
  resnet::ResNet18 model;
  thaw::load_state_dict(model, thaw::read_state_dict(thaw::testing::hub_model(
                                   "timm/resnet18.a1_in1k", "model.safetensors")));
  model.eval();
  // The input and the sampled places are those of tests/reference/resnet.py.
  const auto expected =
      thaw::read_state_dict(thaw::testing::fixture("resnet/activations.safetensors"));
  const auto ramp = torch::arange(3 * 96 * 128, torch::kFloat64);
  const auto image = (ramp.square() / 9973).sin().to(torch::kFloat32).view({3, 96, 128});

  auto probe =
      thaw::probe(model, {"conv1", "bn1", "layer1", "layer1.0.bn2", "layer2.0",
                          "layer2.0.downsample", "layer3", "layer3.1.conv2", "layer4", "fc"});
  model.forward(image.unsqueeze(0));
  for (const auto& [name, sample] : expected) {
    if (name == "label" || name.starts_with("grad_cam")) continue;
    INFO(name);
    const auto values = probe[name].flatten();
    const auto places = torch::arange(sample.size(0)) * 7919 % values.size(0);
    CHECK(thaw::testing::max_error(values.index_select(0, places), sample) <= 1e-4);
  }
  probe.remove();

  for (const std::string layer : {"layer3", "layer4"}) {
    const resnet::GradCam cam = resnet::grad_cam(model, image, layer);
    CHECK(cam.label == expected.at("label").item<int64_t>());
    CHECK_CLOSE(cam.heat, expected.at("grad_cam." + layer), 1e-4);
  }
}

TEST_CASE("Grad-CAM of the last stage is the class activation map") {
  torch::manual_seed(0);
  resnet::ResNet18 model(3);
  model.eval();
  model.fc->weight.detach()[2].abs_();
  const auto image = torch::randn({3, 64, 96});
  const auto stem = torch::max_pool2d(model.bn1(model.conv1(image.unsqueeze(0))).relu(), 3, 2, 1);
  const auto features = model.layer4->forward(
      model.layer3->forward(model.layer2->forward(model.layer1->forward(stem))))[0];
  const auto map = (features * model.fc->weight[2].view({-1, 1, 1})).sum(0);

  const resnet::GradCam cam = resnet::grad_cam(model, image, "layer4", 2);
  CHECK_CLOSE(cam.heat, map / map.max(), 1e-5);
  CHECK_FAILS(resnet::grad_cam(model, image, "fc"), "has no height and width");
  CHECK_FAILS(resnet::grad_cam(model, image, "layer5"), "no module matches");
}
