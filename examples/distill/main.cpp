// Distils a wide classifier into a narrow one that never sees a label. The student learns from the
// teacher's softened outputs and, through a probe on each, from its last hidden state.
#include <iostream>
#include <numbers>

#include <torch/torch.h>

#include <thaw/thaw.h>

constexpr int64_t classes = 5;
constexpr int64_t steps = 600;

/// Points on the arms of a spiral, labelled by arm.
std::pair<torch::Tensor, torch::Tensor> spiral(int64_t count) {
  const auto labels = torch::randint(classes, {count}, torch::kLong);
  const auto radius = 0.2 + 2 * torch::rand(count);
  const auto angle =
      labels * (2 * std::numbers::pi / classes) + 2 * radius + 0.15 * torch::randn(count);
  return {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), labels};
}

torch::nn::Sequential classifier(int64_t width) {
  namespace nn = torch::nn;
  return nn::Sequential({{"first", nn::Linear(2, width)},
                         {"relu", nn::ReLU()},
                         {"second", nn::Linear(width, width)},
                         {"tanh", nn::Tanh()},
                         {"head", nn::Linear(width, classes)}});
}

int main() {
  torch::manual_seed(0);
  auto teacher = classifier(128), student = classifier(16);

  thaw::AdamW teacher_optimizer(teacher->parameters(), {.lr = 3e-3});
  for (int64_t step = 0; step < steps; ++step) {
    const auto [x, labels] = spiral(128);
    teacher_optimizer.zero_grad();
    thaw::cross_entropy(teacher->forward(x), labels).backward();
    teacher_optimizer.step();
  }
  const auto frozen = thaw::freeze(teacher);

  // The two hidden states differ in width, so a projection is trained along with the student.
  torch::nn::Linear project(16, 128);
  thaw::AdamW optimizer(torch::nn::ModuleList(student, project)->parameters(), {.lr = 2e-2});
  const auto teacher_probe = thaw::probe(teacher, "second");
  const auto student_probe = thaw::probe(student, "second");
  for (int64_t step = 0; step < steps; ++step) {
    const auto x = spiral(128).first;
    const double temperature =
        thaw::annealed_temperature(step, {.start = 4, .end = 1, .steps = steps});
    const auto output_loss = thaw::distillation_loss(student->forward(x), teacher->forward(x),
                                                     {.temperature = temperature});
    const auto hidden_loss =
        torch::mse_loss(project(student_probe["second"]), teacher_probe["second"]);
    optimizer.zero_grad();
    (output_loss + 0.5 * hidden_loss).backward();
    optimizer.step();
  }

  const torch::NoGradGuard no_grad;
  const auto [x, labels] = spiral(5000);
  for (auto [name, model] : {std::pair("teacher", teacher), std::pair("student", student)}) {
    const auto right = model->forward(x).argmax(1) == labels;
    std::cout << name << " accuracy " << right.mean(torch::kDouble).item<double>() << '\n';
  }
}
